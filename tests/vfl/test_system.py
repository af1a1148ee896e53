"""What must hold on every operating system. These tests use none of the helpers that fork."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path, PureWindowsPath

import pytest

from protocol.errors import InputError
from vfl import system
from vfl.config.file import check_names
from vfl.reports.outputs import write_outputs
from vfl.store import files
from vfl.store.auditlog import AuditLog, audit_lines, read_audit
from vfl.store.ledger import Ledger
from vfl.store.locks import locked

ON_WINDOWS = sys.platform == "win32"
POSIX_MODULES = {"fcntl", "grp", "pwd", "resource", "termios"}


def share_with_everyone(path):
    if not ON_WINDOWS:
        path.chmod(0o644)
        return
    import win32security

    security = win32security.ConvertStringSecurityDescriptorToSecurityDescriptor(
        f"D:(A;;FA;;;{system.current_user()})(A;;FR;;;WD)", win32security.SDDL_REVISION_1
    )
    win32security.SetFileSecurity(str(path), win32security.DACL_SECURITY_INFORMATION, security)


def test_what_is_written_is_private_and_keeps_its_bytes(tmp_path):
    content = b"one\ntwo\r\n\x1athree"  # which a file in Windows's text mode would change
    files.make_folder(tmp_path / "keys")
    files.write_private(tmp_path / "keys/key", content)
    write_outputs({tmp_path / "scores": content})
    for path in (tmp_path / "keys/key", tmp_path / "scores"):
        assert path.read_bytes() == content
        assert system.is_mine(path)
        files.require_private(path, "key")
    assert not system.others_have_access(tmp_path / "keys")


def test_a_secret_that_others_can_read_is_refused(tmp_path):
    files.write_private(tmp_path / "key", b"secret")
    share_with_everyone(tmp_path / "key")
    with pytest.raises(InputError, match=r"other users have access.*(chmod|icacls)"):
        files.require_private(tmp_path / "key", "key")
    with pytest.raises(InputError, match="cannot read the key"):
        files.require_private(tmp_path / "absent", "key")


def test_a_file_is_replaced_though_a_reader_has_it_open_for_a_moment(tmp_path):
    path = tmp_path / "count"
    files.write_private(path, b"1")
    with path.open("rb") as reader:
        closer = threading.Timer(0.05, reader.close)
        closer.start()
        files.write_private(path, b"2")
        closer.join()
    assert path.read_bytes() == b"2"


def test_a_holder_can_delete_its_lock_file(tmp_path):
    for _ in range(2):
        with locked(tmp_path / "a.lock"):
            (tmp_path / "a.lock").unlink()
    assert not any(tmp_path.iterdir())


def test_a_log_rotates_while_another_writer_and_a_reader_have_it_open(tmp_path):
    path = tmp_path / "audit.jsonl"
    with (
        closing(AuditLog(path, "serve", max_bytes=1)) as first,
        closing(AuditLog(path, "serve")) as second,
        closing(audit_lines(path)) as reader,
    ):
        first.observe("sent", "telco", "Directions", 0)
        next(reader)
        first.observe("sent", "telco", "Directions", 1)
        second.observe("sent", "telco", "Directions", 2)
    assert (tmp_path / "audit.000001.jsonl").exists()
    assert [entry.bytes for entry in read_audit(path)] == [0, 1, 2]


def test_a_ledger_opens_in_a_folder_whose_name_means_something_in_a_url(tmp_path):
    folder = tmp_path / "100%25 #1 für"
    folder.mkdir()
    Ledger.create(folder)
    with closing(Ledger(folder)) as ledger:
        assert list(ledger.query("SELECT count(*) FROM jobs")) == [(0,)]


def test_the_main_thread_handles_a_signal_from_another_thread():
    handlers = []
    earlier = signal.signal(system.RELOAD_SIGNAL, lambda *_: handlers.append(threading.get_ident()))
    try:
        threading.Thread(target=system.signal_self, args=(system.RELOAD_SIGNAL,)).start()
        while not handlers:
            time.sleep(0.001)
    finally:
        signal.signal(system.RELOAD_SIGNAL, earlier)
    assert handlers == [threading.get_ident()]


def test_a_new_interpreter_has_this_environment_and_the_process_id_that_its_parent_sees():
    python, variables = system.interpreter()
    command = [python, "-c", "import os, sys; print(os.getpid(), sys.prefix)"]
    env = os.environ | variables
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.read().strip() == f"{process.pid} {sys.prefix}"


def test_a_stored_path_has_forward_slashes(tmp_path):
    assert files.relative_path(tmp_path / "job.toml", tmp_path / "run/bank") == "../../job.toml"


def test_a_path_on_another_drive_stays_absolute():
    job_file = PureWindowsPath(r"D:\jobs\job.toml")
    stored = files.relative_path(job_file, PureWindowsPath(r"C:\run\bank"))
    assert PureWindowsPath(r"C:\run\bank") / stored == job_file


@pytest.mark.parametrize("name", ["nul", "Con", "aux.eu", "COM1", "bank."])
def test_only_windows_refuses_a_party_whose_name_it_reserves(name):
    check_names(["console", "bank.eu", "com10"])
    if ON_WINDOWS:
        with pytest.raises(InputError, match="Windows"):
            check_names([name])
    else:
        check_names([name])


def test_only_one_module_imports_what_windows_lacks():
    root = Path(system.__file__).parents[2]
    imports = {f"{verb} {module}" for verb in ("import", "from") for module in POSIX_MODULES}
    importers = {
        path.relative_to(root).as_posix()
        for package in ("vfl", "parties", "protocol")
        for path in (root / package).rglob("*.py")
        for line in path.read_text(encoding="utf-8").splitlines()
        if " ".join(line.split()[:2]) in imports
    }
    assert importers == {"vfl/system/posix.py"}
