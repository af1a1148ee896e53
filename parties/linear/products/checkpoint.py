"""A data party's checkpoints: one for each batch of rows, then one for each pass of `exact`.

A run that resumes from checkpoints of format 1 keeps its Paillier key. That key may not meet the
conditions of Damgard, Jurik and Nielsen, which `generate_key` ensures.
"""

import hashlib
import math

import msgspec

from parties.core.context import Context
from parties.core.table import Table
from parties.linear.parameters import LinearParameters
from parties.linear.products.arbitrated import ArbitratedKeys
from parties.linear.products.keys import Generators, Keys, generators_of, key_from
from parties.linear.products.own_keys import OwnKeys
from parties.linear.products.plan import has_arbiter
from protocol.crypto.paillier.keys import PublicKey, generate_key
from protocol.crypto.paillier.storing import from_format_1
from protocol.errors import InputError
from protocol.text import Option, Text


class SavedPass(msgspec.Struct):
    """A party's state before one pass of the exact fit."""

    coefficients: list[float]
    direction: list[float]
    free: list[bool]
    scores: bytes  # float64
    history: list[dict[str, float]]
    earlier: list[bytes] = []  # float64


class Saved(msgspec.Struct, omit_defaults=True):
    """One checkpoint of a data party.

    That of step 0 has only the fields from `counted` on, which every later one repeats.
    """

    terms: bytes = b""  # what format 1 has in place of `sums`
    sums: bytes = b""  # ciphertexts
    generators: Generators = {}  # without an arbiter: the key that the partners' terms are under
    exact: SavedPass | None = None
    counted: bytes = b""  # a digest of the rows that were counted as scored
    protectable: bool = False  # False in formats 1 and 2, whose sums have no noise
    noise_key: bytes = b""  # the active party's secret
    noise_variance: float = 0.0

    def ciphertexts(self, key: PublicKey) -> bytes:
        return from_format_1(key, self.terms).tobytes() if self.terms else self.sums


def is_protected(context: Context, step: int, parameters: LinearParameters) -> bool:
    """Whether the fit that goes on from `step` is one that `protection` describes."""
    if parameters.exact:
        return False
    if step == 0 or context.checkpoints.load(step, Saved).protectable:
        return True
    context.progress.warn(
        Text(
            "an earlier release began this fit, so it ends without label noise or rounded scores: "
            "train again with {} to have them",
            Option("overwrite", True),
        )
    )
    return False


def keep_noise_key(context: Context, step: int, new_key: bytes, variance: float) -> bytes:
    """Return the key of the label noise for the fit that goes on from `step`.

    At step 0, where a partner may come with other features, that is `new_key`, which is saved.
    Later it is the saved key. One draw at two sizes would cancel, so the size must not change.
    """
    saved = context.checkpoints.load(step, Saved)
    if step == 0:
        saved.noise_key = new_key
        saved.noise_variance = variance
        context.checkpoints.save(0, saved)
    elif not math.isclose(variance, saved.noise_variance):
        raise InputError(
            "the checkpoint is for other columns: start again with {}", Option("overwrite", True)
        )
    return saved.noise_key


def begin(
    context: Context,
    step: int,
    training: Table,
    validation: Table,
    sample: Table,
) -> int:
    """Count the rows that training will score, once however often it is resumed on the same rows.

    Return the last step that an earlier attempt saved, and so has counted.
    """
    ids = [table.ids.tolist() for table in (training, validation, sample)]
    digest = hashlib.sha256(msgspec.msgpack.encode(ids)).digest()
    saved = context.checkpoints.steps()
    # Without a step in common, the other side has lost its checkpoints and may have other labels.
    same = step in saved and context.checkpoints.load(step, Saved).counted in (digest, b"")
    if step and not same:
        raise InputError(
            "the checkpoint is for other rows: start again with {}", Option("overwrite", True)
        )
    if not same:
        context.budget.charge("scored", len(validation) + len(sample))
    if step == 0:
        # This also forgets later steps, which were under keys that are now replaced.
        context.checkpoints.save(0, Saved(counted=digest, protectable=True))
    return saved[-1] if same else 0


def set_up_keys(context: Context, step: int, key_bits: int) -> Keys:
    """Return new keys, or those that the checkpoints of `step` are under."""
    with context.progress.phase("keys"):
        if has_arbiter(context):
            return ArbitratedKeys(key_bits, context)
        if step:
            return OwnKeys(key_from(context.checkpoints.load(step, Saved).generators), context)
        return OwnKeys(generate_key(key_bits), context)


def save(context: Context, step: int, keys: Keys, state: Saved) -> None:
    """Save `state` as `step`, with the keys and with what every checkpoint repeats."""
    state.generators = generators_of(keys.private)
    before = context.checkpoints.load(step - 1, Saved)
    state.counted = before.counted
    state.protectable = before.protectable
    state.noise_key = before.noise_key
    state.noise_variance = before.noise_variance
    context.checkpoints.save(step, state)
    keys.saved(step)
