"""This module estimates the time, memory and traffic that training trees will take.

It counts what a job costs under any scheme, and adds the scheme's own `Cost`.
`benchmarks/whole_job.py` sets the estimates beside real jobs.
"""

import numpy as np

from parties.algorithm import Estimate, Workload
from parties.core.limits import Limits
from parties.core.speed import slowness
from parties.core.table import Table
from parties.histograms.scheme import Cost, Plan
from parties.secureboost.parameters import VerticalParameters
from parties.secureboost.schemes import plan_for, scheme_for
from parties.trees.own_columns import bin_table

# Seconds of one thread, on the machine of `parties.core.speed`.
_START = 2.8  # to start the processes and load the kernels
_RECORDING = 6e-6  # a row's digests and its part in the profile
_BINNING = 5e-8  # a cell, with its part in the table's hashes
_GRADIENT = 8e-8  # of a row, for one tree
_BOOKKEEPING = 1.7e-7  # a row's metrics and checkpoint, for one tree
_OWN_SPLIT = 1.7e-8  # a row, at one level
_OWN_SUM = 1.5e-9  # a cell of the active party, at one level
_SEARCH = 7e-4  # for a node's best split

_ID_TRAFFIC_BYTES = 110  # of each row, in alignment
_PROCESS_BYTES = 340 * 2**20  # the libraries and the compiled kernels
_BUFFER_BYTES = 130 * 2**20  # of reading and aligning, which reach this size at `_BUFFERED_ROWS`
_BUFFERED_ROWS = 300_000
_VALUE_BYTES = 4  # a packed cell of a table; its bin takes one more
_PARTNER_ROW_BYTES = 80  # besides its cells
_ID_AND_LABEL_BYTES = 110  # of a row of the active party
_TRAINING_ROW_BYTES = 120  # of a shared row, for each output, in each of the fits that run at once


def bin_counts(table: Table, parameters: VerticalParameters, limits: Limits) -> list[int]:
    """Return the number of bins of each of this party's columns."""
    everything = np.ones(len(table), bool)
    binned = bin_table(table, everything, parameters.bins, limits.min_bin_rows)
    return [bins.size for bins in binned]


def estimate(parameters: VerticalParameters, workload: Workload) -> Estimate:
    """Estimate a job's cost, apart from the time to read and to align.

    This assumes full trees, no early stop, a fast link, and partners as fast as this machine.
    """
    partner_bins = workload.widths[1:]
    training_rows = round(workload.rows * (1 - parameters.validation_fraction))
    plan = plan_for(parameters, training_rows, workload.target)
    cost = scheme_for(parameters).cost(plan, partner_bins)
    is_validated = bool(parameters.validation_fraction or parameters.folds)
    baselines = int(is_validated or workload.target.objective == "binary")
    seconds = _seconds(parameters, workload, plan, cost, baselines)
    memory = _memory_bytes(workload, plan, cost, baselines)
    traffic = cost.traffic_bytes + len(partner_bins) * workload.rows * _ID_TRAFFIC_BYTES
    return Estimate(seconds, int(memory), int(traffic))


def _seconds(
    parameters: VerticalParameters, workload: Workload, plan: Plan, cost: Cost, baselines: int
) -> float:
    rows = workload.rows
    trees = plan.fits * parameters.trees * plan.trees
    level = _OWN_SPLIT + len(workload.widths[0]) * _OWN_SUM
    nodes = min(2**parameters.depth, rows)
    growing = trees * (rows * (_GRADIENT + parameters.depth * level) + nodes * _SEARCH)
    binning = plan.fits * rows * max(map(len, workload.widths)) * _BINNING
    serial = _START + rows * _RECORDING + binning + growing + trees * rows * _BOOKKEEPING

    parts = [cost.active_seconds + baselines * growing * slowness(), *cost.partner_seconds]
    parallel = (sum(parts) if workload.same_machine else max(parts)) / workload.cores
    return serial * slowness() + cost.serial_seconds + parallel


def _memory_bytes(workload: Workload, plan: Plan, cost: Cost, baselines: int) -> float:
    """Estimate the peak of the party that needs most."""
    rows = workload.rows
    active, *partners = (
        len(widths) * (table_rows * _VALUE_BYTES + rows)
        for widths, table_rows in zip(workload.widths, workload.table_rows, strict=True)
    )
    active += workload.table_rows[0] * _ID_AND_LABEL_BYTES
    active += rows * plan.trees * (1 + baselines) * _TRAINING_ROW_BYTES
    partner = max(partners) + max(workload.table_rows[1:]) * _PARTNER_ROW_BYTES
    buffers = _BUFFER_BYTES * min(max(workload.table_rows) / _BUFFERED_ROWS, 1)
    return _PROCESS_BYTES + max(active + cost.memory_bytes, partner + buffers)
