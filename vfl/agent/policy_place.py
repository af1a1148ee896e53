"""The note of an agent's policy file, agent.json, for commands that get only the agent's folder."""

from pathlib import Path

import msgspec

from vfl.agent.source import PolicySource
from vfl.config.settings import Settings
from vfl.store.files import read_stored, relative_path, write_stored
from vfl.store.locks import locked

_AGENT_FILE = "agent.json"


class _AgentFile(msgspec.Struct):
    policy: str  # relative to the agent's folder, so that the two can be moved together


def note_policy(out: Path, policy: Path) -> None:
    """Note in the agent's folder which policy file it follows."""
    place = relative_path(policy.parent.resolve() / policy.name, out.resolve())
    with locked(out / "agent-file.lock"):  # workers start side by side
        write_stored(out / _AGENT_FILE, _AgentFile(place))


def granted_tables(out: Path) -> dict[str, Settings]:
    """Return the tables of the agent's policy by name, or none if it has not noted its policy."""
    if not (out / _AGENT_FILE).exists():
        return {}
    policy = PolicySource(out / read_stored(out / _AGENT_FILE, _AgentFile).policy).policy
    return {grant.table: Settings(grant.settings) for grant in policy.grants}
