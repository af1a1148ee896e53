"""`vfl invite` and `vfl accept`, which take two organisations from empty folders to an agent."""

import hashlib
import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from protocol.errors import InputError
from vfl.cli.app import app
from vfl.cli.options import READING, Command, given_values, setting_flags, with_options
from vfl.cli.runners import option
from vfl.config.settings import Settings
from vfl.console.text import show
from vfl.system import sha256_command
from vfl.tables.locations import may_hold_secret, shown
from vfl.tables.options import FileOptions

_JOB = Path("job.toml")
_POLICY = Path("policy.toml")
_TABLE_OPTIONS = (*FileOptions.__struct_fields__, "drop", "categorical", "dates")


@app.command()
def invite(
    partner: Annotated[str, typer.Argument(metavar="PARTNER", help="A name for the partner.")],
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="A name for this party.")],
    address: Annotated[str, option("HOST:PORT", "Where the partner can reach this machine.")],
) -> None:
    """Invite a partner, as the party that has the labels.

    \b
      vfl invite telco --name bank --address 10.0.0.1:7000

    It writes keys/, job.toml and PARTNER.invite in this folder, and replaces no file. An identity
    that is in keys/ already is used. The partner runs `vfl accept` on the invitation, and sends
    back its certificate.
    """
    from vfl.config.file import KEYS
    from vfl.config.first_files import certificate_path, first_job
    from vfl.config.invitation import Invitation, check_terms
    from vfl.store.identity import find_or_create_identity

    check_terms(name, partner, address)
    invitation_path = Path(f"{partner}.invite")
    _refuse_existing([_JOB, invitation_path])
    invitation = Invitation(name, partner, address, find_or_create_identity(name, Path(KEYS)))
    _write_new(_JOB, first_job(invitation).encode())
    _write_new(invitation_path, invitation.to_toml().encode())
    theirs = Path(certificate_path(partner))
    command = sha256_command(theirs)
    their_fingerprint = f"it has sent no certificate yet; `{command}` will print it"
    if theirs.is_file():
        their_fingerprint = hashlib.sha256(theirs.read_bytes()).hexdigest()
    show(
        f"wrote {_JOB} and {invitation_path}, with this party's private key in {KEYS}/",
        f"fingerprint of {name}: {invitation.certificate.fingerprint}",
        f"fingerprint of {partner}: {their_fingerprint}",
        "",
        f"1. Send {invitation_path} to {partner}, which runs `vfl accept` on it.",
        f"2. Save the certificate that it sends back as {theirs}.",
        f"3. Compare both fingerprints with {partner} by telephone.",
        f"4. Run: vfl train {_JOB} --data FILE --id COLUMN --label COLUMN",
    )


def _with_table_options(command: Command) -> Command:
    flags = [
        flag
        for flag in setting_flags(training=True, paths=False)
        if flag.section == READING and flag.name in _TABLE_OPTIONS
    ]

    def fill(typed: dict[str, Any]) -> dict[str, Any]:
        return {"reading": given_values(flags, typed)}

    return with_options(command, [], [flag.parameter() for flag in flags], ["reading"], fill)


@app.command()
@_with_table_options
def accept(
    file: Annotated[Path, typer.Argument(metavar="INVITATION", help="A file from `vfl invite`.")],
    data: Annotated[str, option("FILE", "This party's table.")],
    reading: dict[str, Any],
) -> None:
    """Accept an invitation, and write a policy for an agent.

    \b
      vfl accept telco.invite --data telco.csv --id msisdn

    It reads the table, writes keys/ and policy.toml in this folder, and replaces no file. An
    identity that is in keys/ already is used. It dials nobody: the inviter can ask for nothing
    until `vfl agent policy.toml` runs.
    """
    from vfl.config.file import KEYS
    from vfl.config.first_files import GRANTED_TASKS, certificate_path, first_policy
    from vfl.config.invitation import read_invitation
    from vfl.store.identity import find_or_create_identity

    invitation = read_invitation(file)
    name = invitation.invitee
    inviter = invitation.inviter
    theirs = Path(certificate_path(inviter))
    is_known = theirs.is_file() and theirs.read_bytes() == invitation.certificate.pem
    _refuse_existing([_POLICY] if is_known else [_POLICY, theirs])
    settings = Settings({"data": data, **reading})
    columns = _feature_names(name, settings)
    policy = first_policy(invitation, settings.given, columns).encode()
    ours = find_or_create_identity(name, Path(KEYS))
    if not is_known:
        _write_new(theirs, invitation.certificate.pem)
    _write_new(_POLICY, policy, private=may_hold_secret(data))
    show(
        f"wrote {_POLICY} and {theirs}, with this party's private key in {KEYS}/",
        f"{inviter}, at {invitation.address}, may {', '.join(GRANTED_TASKS)}",
        f"columns of {shown(data)} that it may learn from: {len(columns):,}",
        f"fingerprint of {inviter}: {invitation.certificate.fingerprint}",
        f"fingerprint of {name}: {ours.fingerprint}",
        "",
        f"1. Send {certificate_path(name)} to {inviter}.",
        f"2. Compare both fingerprints with {inviter} by telephone.",
        f"3. Read {_POLICY}, and delete any column that {inviter} may not use.",
        f"4. Run: vfl agent {_POLICY}",
    )


def _feature_names(name: str, settings: Settings) -> list[str]:
    """Read the table as an agent will, so that a mistake shows now and not in a partner's job."""
    from vfl.console.display import Display
    from vfl.tables.reader import read_training_table
    from vfl.tasks.reading import show_reading

    options = settings.table_options()
    loaded = read_training_table(settings.data, options, party=name, labelled=False)
    with Display() as progress:
        show_reading(loaded, progress)
    return [feature.name for feature in loaded.schema.features]


def _refuse_existing(paths: Iterable[Path]) -> None:
    for path in paths:
        if os.path.lexists(path):
            raise InputError(f"{path} exists already: move it away, or work in another folder")


def _write_new(path: Path, content: bytes, private: bool = False) -> None:
    with open(path, "xb", opener=partial(os.open, mode=0o600 if private else 0o666)) as file:
        file.write(content)
