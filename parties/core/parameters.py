"""The parameters that several model families share.

Parameters are the settings that every party may know. Each is defined once, as a field with its
range and description. The command line, the job file and the Python classes are all built from
these fields.
"""

from typing import Annotated, Literal, Self

import msgspec
from msgspec import Meta

from protocol.errors import InputError
from protocol.text import Option

Objective = Literal[
    "binary",
    "multiclass",
    "regression",
    "pseudo-huber",
    "poisson",
    "gamma",
    "tweedie",
    "cox",
    "custom",
]


class Parameters(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The base class of every algorithm's parameters."""

    objective: Annotated[
        Objective | None,
        Meta(
            description="What to predict. Default: inferred from the label. For cox, a negative "
            "time is censored. custom stands for a Python function."
        ),
    ] = None
    validation_fraction: Annotated[
        float, Meta(ge=0, lt=1, description="Fraction of the rows to hold out for validation.")
    ] = 0.0
    seed: Annotated[int, Meta(ge=0, description="Governs sampling, never keys or encryption.")] = 0

    def settled(self, rounds: int) -> Self:
        """Return the parameters for a search's final fit, which has no validation rows.

        `rounds` is the average number of rounds that early stopping kept in the folds.
        """
        return self

    def in_effect(self) -> dict[str, object]:
        """Return the parameters whose real value follows from others, for a partner's rules."""
        return {}

    def max_scored_records(self, training: int, validation: int) -> int:
        """Return the most records that a fit on so many rows counts against `max_scored`."""
        return 0


KeyBits = Annotated[int, Meta(description="Size of the Paillier key: 2048 or 3072.")]
InsecureSmallKey = Annotated[
    bool, Meta(description="Allow a key of 512 or 1024 bits, which can be broken.")
]
TweediePower = Annotated[
    float, Meta(ge=1, lt=2, description="Tweedie's power: 1 is Poisson, near 2 is gamma.")
]
Exclude = Annotated[
    tuple[str, ...], Meta(description="A party's column to leave out, as `vfl screen` calls it.")
]


class PaillierParameters(Parameters, frozen=True, kw_only=True):
    """The parameters of an algorithm that encrypts under a Paillier key."""

    key_bits: KeyBits = 2048
    insecure_small_key: InsecureSmallKey = False

    def __post_init__(self) -> None:
        check_key_bits(self.key_bits, self.insecure_small_key)


def check_key_bits(bits: int, insecure: bool) -> None:
    """Raise `InputError` for a key size that is unsupported, or breakable and not allowed."""
    if bits not in (512, 1024, 2048, 3072):
        raise InputError(f"key_bits must be 2048 or 3072, not {bits}")
    if bits < 2048 and not insecure:
        raise InputError(
            "a key of {} bits can be broken: use 2048 or 3072, or pass {} for a trial on data "
            "that is not secret",
            bits,
            Option("insecure_small_key", True),
        )
