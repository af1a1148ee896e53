import gc
import os
import signal

from tests.helpers.cores import keep_to_one_core
from tests.helpers.noise import fix_label_noise
from tests.helpers.warm import Warm, launch_with


def pytest_configure():
    # A shell's background job ignores SIGINT, and so would every process that a test starts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    gc.set_threshold(20_000)  # the default of 700 suits programs with far fewer objects
    launch_with(Warm)
    fix_label_noise()
    if worker := os.environ.get("PYTEST_XDIST_WORKER"):
        keep_to_one_core(int(worker.removeprefix("gw")))


def pytest_collection_finish():
    # The modules and tests live to the end, so the garbage collector need not visit them again.
    gc.freeze()
