"""An estimate of a linear job's time, memory and traffic, for `vfl check`.

It adds up the cost of each operation on one core.
"""

import math

from parties.algorithm import Estimate, Workload
from parties.core.labels import Target
from parties.core.table import Table
from parties.linear.features import plain_encoding
from parties.linear.parameters import LinearParameters
from parties.linear.products.plan import Plan
from protocol.crypto.paillier.masks import wide_capacity
from protocol.crypto.paillier.timing import reply_seconds

# CPU seconds with a 2048-bit key, on a machine that takes _REPLY for `reply_seconds`.
_REPLY = 2.8e-3
_ENCRYPT = 150e-6
_ENCRYPT_OWN_KEY = 95e-6
_READ = 10e-6  # checking a ciphertext and rewriting it as a term
_PRODUCT = 7e-6  # of a ciphertext and a feature
_BIN = 1.5e-6  # adding a row to a column's histogram
_RERANDOMISE = 3.5e-3  # this and the next work on 8 at a time
_DECRYPT = 1e-3
_START = 1.5
_USUAL_STEPS = 40  # wide tables converge long before their bound
_USUAL_PASSES = {"gamma": 6, "tweedie": 7}
_NEWTON_PASSES = 3  # of the other exact fits
_WEIGHTED_PASS = 2  # the time of a pass with weights, over that of one without
_PROCESS_BYTES = 480 * 2**20  # the libraries, the table of randomisers and one batch


def feature_counts(table: Table, parameters: LinearParameters) -> list[int]:
    """Return how many features each column becomes, before any selection."""
    min_rows = parameters.min_category_rows
    max_categories = parameters.max_categories
    if parameters.woe or not len(table):
        return [1] * len(table.columns)
    return [len(plain_encoding(column, min_rows, max_categories).names) for column in table.columns]


def estimate(parameters: LinearParameters, workload: Workload) -> Estimate:
    """Estimate a job whose rows have no weights."""
    rows = workload.rows
    features = [sum(widths) for widths in workload.widths]
    widths = [features[0] + 1, *features[1:]]
    passes = _reweighted_passes(parameters, workload.target)
    plan = Plan(rows, {str(party): width for party, width in enumerate(widths)}, passes > 0)
    slots = wide_capacity(parameters.key_bits, plan.slot_bits)
    sizes = [math.ceil(width / slots) for width in widths]
    partners = len(widths) - 1
    steps = 1 + plan.likely_steps(min(parameters.max_iter, _USUAL_STEPS))
    if parameters.exact:  # the solver runs again in each pass, and half as long for each error
        steps += steps * passes + steps * sum(widths) // 2
    multiplying = (parameters.key_bits / 2048) ** 2
    exponentiating = (parameters.key_bits / 2048) ** 3
    blocks = 8 * math.ceil(sum(sizes) / 8)

    work = []
    for party, (width, size) in enumerate(zip(widths, sizes, strict=True)):
        others = sum(sizes) - size
        row_seconds = (
            size * _ENCRYPT * exponentiating + others * (_READ + width * _PRODUCT) * multiplying
        )
        row_seconds *= 1 + _WEIGHTED_PASS * passes
        if parameters.binned:
            row_seconds += (_READ + width * _BIN if party else _ENCRYPT_OWN_KEY) * multiplying
        work.append(rows * row_seconds)
    # In a step the parties mostly wait for each other.
    step_seconds = (2 * _RERANDOMISE + _DECRYPT * len(widths)) * blocks * exponentiating
    pass_seconds = (sum(work) if workload.same_machine else max(work)) / workload.cores
    seconds = pass_seconds + steps * step_seconds
    seconds = _START + seconds * reply_seconds(2048) / _REPLY

    relayed = (sum(sizes) + (1 if parameters.binned else 0)) * partners
    # With weights, an arbiter sends zeros and partners get their own rows back. Without one, the
    # weights travel instead.
    for_weights = 2 * sum(sizes[1:]) if parameters.arbiter else partners
    relayed += passes * (sum(sizes) * partners + for_weights)
    ciphertexts = rows * relayed + steps * sum(sizes) * (partners + 2)
    held = max(width * (sum(sizes) - size) for width, size in zip(widths, sizes, strict=True))
    memory = 3 * 8 * rows * max(widths) + 5 * 8 * max(widths) ** 2 + held * parameters.key_bits
    traffic = ciphertexts * parameters.key_bits // 4 + 96 * rows * partners
    return Estimate(seconds, _PROCESS_BYTES + memory, traffic)


def _reweighted_passes(parameters: LinearParameters, target: Target) -> int:
    """Guess how many passes over the rows follow the first."""
    if not parameters.by_passes(binary=bool(target.classes)):
        return 0
    return min(_USUAL_PASSES.get(target.objective, _NEWTON_PASSES), parameters.max_passes)
