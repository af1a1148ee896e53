"""The `vfl` command. Each module here adds its commands to `app`, and imports little up front."""

import importlib
import pkgutil
import signal
import sys

from protocol.compute.garbage import make_full_collections_rare
from vfl import system
from vfl.cli.app import app, report_failure
from vfl.console.failures import is_transient, wants_traceback

_TEMPORARY_FAILURE = 75  # the exit status EX_TEMPFAIL


def main() -> None:
    make_full_collections_rare()
    system.prepare_output()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for module in pkgutil.iter_modules(__path__):
            importlib.import_module(f"{__name__}.{module.name}")
        app(prog_name="vfl")
    except (Exception, KeyboardInterrupt) as error:
        if wants_traceback():
            raise
        report_failure(error)
        sys.exit(_TEMPORARY_FAILURE if is_transient(error) else 1)
