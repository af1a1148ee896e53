"""A service counts its records in blocks: never too few on disk, and exactly once it stops."""

import errno
import os
import random
from contextlib import closing

import pytest

from protocol.errors import LimitError
from vfl.store import scored
from vfl.store.folder import RunFolder
from vfl.store.scored import CountAhead


@pytest.fixture
def syncs(monkeypatch):
    calls = []
    monkeypatch.setattr(os, "fsync", calls.append)
    return calls


def test_a_thousand_charges_wait_for_the_disk_once(tmp_path, syncs):
    counter = RunFolder(tmp_path).scored("run")
    with closing(CountAhead(counter)) as ahead:
        for _ in range(1000):
            ahead.add(1)
        assert len(syncs) == 2  # the file and its folder
    assert counter.total() == 1000


@pytest.mark.parametrize("seed", range(3))
def test_the_disk_is_never_behind_and_the_limit_is_never_passed(tmp_path, syncs, monkeypatch, seed):
    monkeypatch.setattr(scored, "_BLOCK_PERCENT", 20)
    rng = random.Random(seed)
    counter = RunFolder(tmp_path).scored("run", 600)
    services = [CountAhead(counter), CountAhead(counter)]
    charged = 0
    refusals = 0
    for _ in range(80):
        count = rng.randrange(25)
        try:
            rng.choice([*services, counter]).add(count)
            charged += count
        except LimitError:
            refusals += 1
        assert charged <= counter.total() <= 600
    for service in services:
        service.close()
    assert refusals
    assert counter.total() == charged


def test_a_service_alone_can_use_its_whole_limit_and_a_refusal_gives_the_true_count(tmp_path):
    counter = RunFolder(tmp_path).scored("run", 1001)
    ahead = CountAhead(counter)
    ahead.add(1)
    assert counter.total() == 11  # what a kill would leave: a hundredth of the rest is gone
    with pytest.raises(LimitError, match=r"1,001 more records .* has scored 1$"):
        ahead.add(1001)
    ahead.add(1000)
    with pytest.raises(LimitError):
        ahead.add(1)


def test_a_block_that_did_not_reach_the_disk_pays_for_nothing(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    ahead = CountAhead(RunFolder(tmp_path).scored("run"))
    monkeypatch.setattr(os, "fsync", full_disk)
    for _ in range(2):
        with pytest.raises(OSError, match="No space"):
            ahead.add(1)


def test_closing_does_not_bring_a_deleted_folder_back(tmp_path):
    folder = RunFolder(tmp_path / "telco")
    folder.create()
    with closing(CountAhead(folder.scored("run"))) as ahead:
        ahead.add(1)
        folder.path.rename(tmp_path / "gone")
    assert not folder.path.exists()
