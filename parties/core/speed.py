"""This machine's speed, by which estimates scale the seconds that were measured on another."""

import time
from functools import cache

import numpy as np

_REFERENCE_SECONDS = 62e-6  # of the trial, on the Zen 1 that the estimates' constants come from


@cache
def slowness() -> float:
    """Return how many times as long this machine computes as the reference.

    The trial is repeated many times, and the faster runs count, so that a busy
    moment does not set the estimate.
    """
    times = []
    values = np.zeros((3, 2048), complex)
    for _ in range(200):
        start = time.perf_counter()
        for _ in range(20):
            np.fft.ifft(values, out=values)
        times.append((time.perf_counter() - start) / 20)
    return float(np.quantile(times, 0.2)) / _REFERENCE_SECONDS
