"""Keep a user's own protocol.py or parties.py from shadowing the packages of those names."""

import importlib.util
import sys
from pathlib import Path


def claim_siblings() -> None:
    """Load the two packages from beside this one, whatever comes first on the import path.

    A module of the user's that is already imported goes on working through their reference to it.
    """
    for name in ("protocol", "parties"):
        path = Path(__file__).resolve().parents[1] / name / "__init__.py"
        loaded = getattr(sys.modules.get(name), "__file__", None)
        spec = importlib.util.spec_from_file_location(name, path)
        if spec and spec.loader and not (loaded and Path(loaded).resolve() == path):
            sys.modules[name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[name])
