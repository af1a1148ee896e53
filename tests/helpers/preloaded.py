"""The imports and set-up that the fork server does once for all warm processes.

None of it may start a thread, because the server is forked afterwards.
"""

import contextlib
import gc
import importlib
import pkgutil

import pytest  # noqa: F401 (multiprocessing runs the main script's imports again in each fork)

import tests.helpers.warm  # noqa: F401
from protocol.crypto.paillier.encryption import OwnerRandomisers, decrypt, encrypt
from protocol.crypto.paillier.keys import generate_key
from protocol.crypto.paillier.numbers import from_ints
from tests.helpers.cores import use_all_cores
from tests.helpers.noise import fix_label_noise

use_all_cores()
fix_label_noise()
for package in map(importlib.import_module, ("protocol", "parties", "vfl")):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        if not module.name.endswith(("__main__", "cluster", "torch_model")):
            with contextlib.suppress(ImportError):  # it needs an extra, or Windows
                importlib.import_module(module.name)

# typer imports this, and with it pydantic, when it first parses a command. Older ones lack it.
with contextlib.suppress(ImportError):
    importlib.import_module("typer._adapters")

_key = generate_key(512)
decrypt(_key, encrypt(OwnerRandomisers(_key, 1), from_ints([1], 8)))  # loads the kernels
gc.freeze()
