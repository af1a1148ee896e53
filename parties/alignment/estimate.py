"""An estimate of the time that aligning two lists of ids will take."""

from parties.alignment.lookup import LONG_LIST
from parties.core.speed import slowness

# Seconds on the machine of `parties.core.speed`.
_TRANSFER_START = 0.7
_TRANSFER_ID = 2.4e-6  # of either list, with its sorting
_MULTIPLICATION = 7e-5  # on the curve


def alignment_seconds(asked: int, held: int, cores: int) -> float:
    """Estimate a new lookup of `asked` ids in a list of `held`, whose owner limits no lookups."""
    if min(asked, held) >= LONG_LIST:
        return slowness() * (_TRANSFER_START + (asked + held) * _TRANSFER_ID)
    return slowness() * (3 * asked + held) * _MULTIPLICATION / cores
