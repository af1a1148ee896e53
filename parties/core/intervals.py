"""The confidence interval of a fraction of rows."""

import math
from statistics import NormalDist


def wilson_interval(fraction: float, rows: float, alpha: float = 0.05) -> tuple[float, float]:
    """Return Wilson's score interval, whose confidence is 1 - `alpha`."""
    spread = NormalDist().inv_cdf(1 - alpha / 2) ** 2 / rows
    centre = (fraction + spread / 2) / (1 + spread)
    reach = math.sqrt(spread * fraction * (1 - fraction) + spread**2 / 4) / (1 + spread)
    # At 0 and 1 an end is exact, which rounding would spoil.
    low = centre - reach if fraction > 0 else 0.0
    high = centre + reach if fraction < 1 else 1.0
    return low, high
