"""This module defines the default scheme, Paillier with pads, and estimates its cost.

The estimate counts operations, and times one kernel on this machine.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from parties.core.context import Context
from parties.core.table import Table
from parties.histograms.hiding import shape
from parties.histograms.hiding.active import HidingActive
from parties.histograms.hiding.passive import HidingPassive
from parties.histograms.pads.active import MAX_BINS, PadMasker
from parties.histograms.pads.passive import PadSumming
from parties.histograms.scheme import ActiveSide, Cost, PassiveSide, Plan
from parties.trees.rules import Rule
from protocol.crypto.bin_sums import BinnedRows
from protocol.crypto.paillier.pads import slots_that_fit
from protocol.crypto.paillier.timing import (
    ADDITION,
    DECRYPTION,
    ENCRYPTION,
    TABLE_BYTES,
    TERM,
    reply_seconds,
)
from protocol.crypto.transfer import Sender

_JOINT_BINS = 0.55  # additions for a row and column, since columns are summed in twos
_OVERHEAD = 1.2  # packing, checking and sending, beside the arithmetic on ciphertexts
_TABLE_BYTES_A_PAD = 1000  # the tables of randomisers grow with the pads that they will serve
_STOCK_ROWS = 2**18  # whose randomisers are made ahead
# Seconds of the work on plain integers, which is small beside the rest.
_DIGIT_SECONDS = 1e-8  # to mask, pack and unpack one
_ADDING_SECONDS = 3e-10  # a digit to one column's bin
_ROUTING_SECONDS = 2e-7  # a row's split, transfer and bookkeeping at a level


@dataclass(frozen=True)
class PaddedPaillier:
    """The `Scheme` named `paillier`."""

    depth: int
    max_bins: int
    key_bits: int
    statistics: int | None  # of each row, if the job's parameters settle that

    hides_rows = True

    def check(self, table: Table, context: Context) -> None:
        context.limits.check_key(self.key_bits)
        shape.check_tree("paillier", self.depth, 2)
        shape.check_bins("paillier", MAX_BINS, table, self.max_bins, context)

    def active_side(self, plan: Plan, context: Context) -> ActiveSide:
        shape.check_tree("paillier", self.depth, plan.slots)
        masker = PadMasker(self.key_bits, self._batches(plan) * plan.rows, context.workers)
        return HidingActive(masker, self.depth, context)

    def passive_side(self, table: Table, rules: list[Rule], context: Context) -> PassiveSide:
        def start_summing(binned: BinnedRows, _: Sender) -> PadSumming:
            return PadSumming(binned, self.key_bits, context)

        return HidingPassive(
            start_summing, table, rules, self.max_bins, self.depth, self.statistics, context
        )

    def cost(self, plan: Plan, partner_bins: Sequence[Sequence[int]]) -> Cost:
        shape.check_tree("paillier", self.depth, plan.slots)
        rows = plan.rows
        trees = plan.rounds * plan.trees
        batches = self._batches(plan)
        vectors = self._vectors(plan)
        all_bins = sum(map(sum, partner_bins))
        batch_unit = batches * reply_seconds(self.key_bits) * _OVERHEAD

        active = batch_unit * (rows * ENCRYPTION + all_bins * DECRYPTION)
        partners = []
        for bins in partner_bins:
            summing = rows * (TERM + len(bins) * _JOINT_BINS * ADDITION) * 2048 / self.key_bits
            adding = vectors * rows * len(bins) * _ADDING_SECONDS
            partners.append(batch_unit * (sum(bins) + summing) + adding)
        serial = rows * (vectors * _DIGIT_SECONDS + trees * self.depth * _ROUTING_SECONDS)

        ciphertext = self.key_bits // 4
        # Each row goes up, and each bin comes down, once a batch and once a vector.
        entry_bytes = batches * ciphertext + vectors * plan.bits / 8
        uploads = rows * (entry_bytes + trees * (self.depth - 1) * shape.TRANSFER_BYTES)
        traffic = len(partner_bins) * uploads + all_bins * entry_bytes
        tables = min(TABLE_BYTES, batches * rows * _TABLE_BYTES_A_PAD)
        memory = tables + min(rows, _STOCK_ROWS) * ciphertext
        return Cost(active, partners, traffic, memory, serial)

    def _vectors(self, plan: Plan) -> int:
        return plan.rounds * plan.trees * plan.slots * shape.summed_nodes(self.depth)

    def _batches(self, plan: Plan) -> int:
        slots = slots_that_fit(self.key_bits, plan.rows, plan.bits)
        return plan.fits * math.ceil(self._vectors(plan) / plan.fits / slots)
