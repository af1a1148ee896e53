"""What earlier releases stored keeps its meaning, though `paillier` now names another protocol."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import vfl
from protocol.errors import InputError
from protocol.messages.offer import Offer
from tests.helpers.agents import write_policy
from tests.helpers.samples import run, working_copy
from vfl.agent.authorisation import choose_grant
from vfl.agent.partner_directory import PartnerDirectory
from vfl.config.grant import Refused
from vfl.config.policy import load_policy
from vfl.store.auditlog import read_audit
from vfl.store.files import write_stored
from vfl.store.folder import RunFolder
from vfl.store.migrations import FORMAT, upgrade
from vfl.store.runs import party_folders
from vfl.tasks.requests import REQUEST_TYPES

SAMPLES = Path(__file__).parents[2] / "samples"


@pytest.mark.parametrize(
    ("sample", "scheme"),
    [
        ("format-1/secureboost", "paillier-open"),
        ("format-1/cart", "paillier-open"),
        ("format-2/secureboost", "paillier-open"),
        ("format-2/cart", "paillier-open"),
        ("format-2/secureboost-search", "paillier-open"),
        ("format-2/secureboost-lattice", "lattice"),
        ("format-2/secureboost-clients", None),
        ("format-2/hetero-lr", None),
    ],
)
def test_stored_runs_name_the_protocol_that_they_used(sample, scheme):
    manifests = [folder.manifest() for folder in party_folders(SAMPLES / sample / "run")]
    manifests += [folder.unfinished() for folder in party_folders(SAMPLES / sample / "interrupted")]
    assert len(manifests) >= 4
    for manifest in manifests:
        assert manifest.parameters.get("scheme") == scheme
        assert (manifest.format, f"format-{manifest.first_format}") == (FORMAT, sample[:8])
        if sample.endswith("search"):
            assert manifest.search["parameters"]["scheme"] == scheme


def test_paillier_in_the_current_format_stays_paillier(tmp_path):
    manifest = RunFolder(SAMPLES / "format-2/cart/run/bank").manifest()
    manifest.parameters["scheme"] = "paillier"
    write_stored(tmp_path / "manifest.json", manifest)
    assert RunFolder(tmp_path).manifest().parameters["scheme"] == "paillier"


@pytest.mark.parametrize(("stored", "kept"), [(False, {}), (True, {"hide_paths": True})])
def test_the_former_default_of_open_paths_is_not_kept(stored, kept):
    manifest = json.loads((SAMPLES / "format-2/cart/run/bank/manifest.json").read_text())
    assert upgrade("manifest", manifest | {"settings": {"hide_paths": stored}})["settings"] == kept


def test_damage_that_only_a_migration_meets_is_named(tmp_path):
    (tmp_path / "manifest.json").write_text('{"format": 1, "role": "active"}')
    with pytest.raises(InputError, match=r"manifest\.json is damaged"):
        RunFolder(tmp_path).manifest()


@pytest.mark.slow
@pytest.mark.parametrize("sample", ["format-1/secureboost", "format-2/cart"])
def test_a_stored_model_hides_its_paths(sample, tmp_path):
    folder = working_copy(SAMPLES / sample, tmp_path / "copy")
    run(folder, "predict")
    log = read_audit(folder / "run/telco/audit.jsonl")
    kinds = {entry.kind for entry in log if entry.task == "predict"}
    assert kinds & {"HiddenDirections", "GarbledTrees"}
    assert "DirectionQuestions" not in kinds


@pytest.mark.slow
def test_an_interrupted_run_ends_under_its_protocol_even_where_paillier_is_required(tmp_path):
    folder = working_copy(SAMPLES / "format-2/secureboost", tmp_path / "copy")
    for party in ("bank", "telco"):  # the last tree is still to grow
        (folder / "interrupted" / party / "training/step-3.msgpack").unlink()
    for _ in range(2):  # the second time, the run is finished and of the current format
        run(folder, out=folder / "interrupted", resume=True, require_scheme="paillier")
    assert vfl.load(folder / "interrupted").get_params()["scheme"] == "paillier-open"
    scores = run(folder, "predict", out=folder / "interrupted")
    stored = pd.read_csv(folder / "scores.csv")
    assert scores["probability"].tolist() == pytest.approx(stored["probability"], nan_ok=True)


def test_a_grant_of_paillier_allows_the_open_scheme_only_to_a_run_that_began_under_it(tmp_path):
    folder = working_copy(SAMPLES / "format-2/secureboost", tmp_path / "copy")
    policy = load_policy(
        write_policy(folder / "job.toml", schemes=["paillier"]), tuple(REQUEST_TYPES)
    )
    (contact,) = policy.contacts
    (shown,) = policy.pins_at(contact)
    begun = RunFolder(folder / "interrupted/telco").unfinished()
    offer = Offer(
        task="train",
        algorithm="secureboost",
        parameters=begun.parameters,
        roles=begun.roles,
        session_id="0" * 32,
        run=begun.run,
    )
    with pytest.raises(Refused, match='scheme is "paillier-open"'):
        choose_grant(policy, contact, shown, offer)
    place = PartnerDirectory(policy.out, "bank", "telco").run_dir("model", begun.run)
    shutil.copytree(folder / "interrupted/telco", place / "telco")
    assert choose_grant(policy, contact, shown, offer)[1].parameters.scheme == "paillier-open"
