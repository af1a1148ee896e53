"""Vertical trees take the parameters of any tree, and those that this module adds."""

from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from parties.core.limits import SchemeName
from parties.core.parameters import Exclude, InsecureSmallKey, KeyBits, check_key_bits
from parties.trees.parameters import BoostParameters, CartParameters
from protocol.errors import InputError

Scheme = Annotated[
    SchemeName,
    Meta(description="How partners' bins are summed. paillier-open shows them each node's rows."),
]
Folds = Annotated[
    int, Meta(ge=0, le=100, description="Cross-validate on this many folds, then train on all.")
]
Unmatched = Annotated[
    Literal["empty", "local"],
    Meta(description="Rows that a partner lacks: no score, or one from a local model."),
]


class VerticalBoostParameters(BoostParameters, frozen=True, kw_only=True):
    scheme: Scheme = "paillier"
    key_bits: KeyBits = 2048
    insecure_small_key: InsecureSmallKey = False
    folds: Folds = 0
    unmatched: Unmatched = "empty"
    exclude: Exclude = ()
    local_trees: Annotated[
        int,
        Meta(
            ge=0,
            description="First rounds that use the active party's columns alone. Under "
            "paillier-open, they somewhat reduce what partners learn of the labels.",
        ),
    ] = 0
    classes_per_ciphertext: Annotated[
        int,
        Meta(
            ge=0,
            description="Under paillier-open, most classes in a ciphertext; 0 for all that fit. 1 "
            "is faster below about 10,000 rows a class.",
        ),
    ] = 0

    def __post_init__(self) -> None:
        _check(self)


class VerticalCartParameters(CartParameters, frozen=True, kw_only=True):
    scheme: Scheme = "paillier"
    key_bits: KeyBits = 2048
    insecure_small_key: InsecureSmallKey = False
    folds: Folds = 0
    unmatched: Unmatched = "empty"
    exclude: Exclude = ()

    local_trees: ClassVar[int] = 0
    classes_per_ciphertext: ClassVar[int] = 0

    def __post_init__(self) -> None:
        _check(self)
        super().__post_init__()


VerticalParameters = VerticalBoostParameters | VerticalCartParameters


def _check(parameters: VerticalParameters) -> None:
    check_key_bits(parameters.key_bits, parameters.insecure_small_key)
    if parameters.folds == 1:
        raise InputError("cross-validation needs at least 2 folds")
    if parameters.folds and parameters.validation_fraction:
        raise InputError("choose either folds or validation_fraction")
