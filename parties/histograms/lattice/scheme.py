"""This module defines the lattice scheme, and estimates its cost."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from parties.core.context import Context
from parties.core.speed import slowness
from parties.core.table import Table
from parties.histograms.hiding import shape
from parties.histograms.hiding.active import HidingActive
from parties.histograms.hiding.passive import HidingPassive
from parties.histograms.lattice.active import MAX_BINS, LatticeMasker
from parties.histograms.lattice.passive import LatticeSumming
from parties.histograms.scheme import ActiveSide, Cost, PassiveSide, Plan
from parties.trees.rules import Rule
from protocol.crypto.lattice import ring
from protocol.errors import InputError, LimitError
from protocol.text import Option, Text

MAX_COLUMN_BINS = 1024
_COEFFICIENT_BYTES = ring.MODULUS_BITS / 8  # on the wire; in memory it has 16
_SPECTRUM_BYTES = 8 * ring.LIMBS  # of the public polynomials, for each row
_LIKE_KEY_BITS = 3072  # the Paillier key of the same classical security
_PADS_AHEAD_BYTES = 50 * 2**20  # with the messages that wait to be sent
_HINT_OVERHEAD_ROWS = 3 * ring.N  # what a bin's hint costs even without rows
# Seconds of one thread, on the machine of `parties.core.speed`.
_MASKING = 3.8e-8  # a coefficient
_SENDING = 4e-8  # a coefficient, at each end
_ADDING = 5e-10  # a coefficient to one column's bin
_HINT = 9.5e-9  # a row and a bin
_OPENING = 5e-10  # a coefficient of the hint, for each vector, at each end
_TRANSFER = 6e-8  # a row's turn into a level, at each end
# While these run, the other party waits.
_ROUTING = 3e-8  # a row's direction at a level
_EXCHANGE = 0.012  # the messages of a level


@dataclass(frozen=True)
class Lattice:
    """The `Scheme` named `lattice`."""

    depth: int
    max_bins: int
    statistics: int | None  # of each row, if the job's parameters settle that

    hides_rows = True

    def check(self, table: Table, context: Context) -> None:
        limits = context.limits
        if limits.min_key_bits > _LIKE_KEY_BITS:
            raise LimitError(
                Text(
                    "{} is as strong as a key of {} bits, and this party's min_key_bits is {}",
                    Option("scheme", "lattice"),
                    _LIKE_KEY_BITS,
                    limits.min_key_bits,
                ),
                "min_key_bits",
            )
        shape.check_tree("lattice", self.depth, 2)
        if self.max_bins > MAX_COLUMN_BINS:
            hint = self.max_bins * ring.N * _COEFFICIENT_BYTES
            raise InputError(
                "with {:,} bins, {} would need a hint of {:,.0f} MB for each of a partner's "
                "columns: use at most {:,} bins, or {}",
                self.max_bins,
                Option("scheme", "lattice"),
                hint / 1e6,
                MAX_COLUMN_BINS,
                Option("scheme", "paillier"),
            )
        shape.check_bins("lattice", MAX_BINS, table, self.max_bins, context)

    def active_side(self, plan: Plan, context: Context) -> ActiveSide:
        shape.check_tree("lattice", self.depth, plan.slots)
        return HidingActive(LatticeMasker(context.workers), self.depth, context)

    def passive_side(self, table: Table, rules: list[Rule], context: Context) -> PassiveSide:
        start_summing = partial(LatticeSumming, context=context)
        return HidingPassive(
            start_summing, table, rules, self.max_bins, self.depth, self.statistics, context
        )

    def cost(self, plan: Plan, partner_bins: Sequence[Sequence[int]]) -> Cost:
        shape.check_tree("lattice", self.depth, plan.slots)
        trees = plan.rounds * plan.trees
        rows = plan.rows
        all_bins = sum(map(sum, partner_bins))
        vectors = ring.vector_count(shape.summed_nodes(self.depth), plan.slots)
        coefficients = trees * vectors * (rows + ring.N)
        at_each_end = coefficients * _SENDING + trees * rows * (self.depth - 1) * _TRANSFER
        opening = trees * vectors * ring.N * _OPENING
        active = len(partner_bins) * (coefficients * _MASKING + at_each_end) + all_bins * opening
        hint = plan.fits * (rows + _HINT_OVERHEAD_ROWS) * _HINT
        partners = [
            at_each_end + len(bins) * coefficients * _ADDING + sum(bins) * (hint + opening)
            for bins in partner_bins
        ]
        serial = trees * self.depth * (rows * _ROUTING + _EXCHANGE)

        hints = all_bins * ring.N * _COEFFICIENT_BYTES
        turns = trees * rows * (self.depth - 1) * shape.TRANSFER_BYTES
        uploads = len(partner_bins) * (coefficients * _COEFFICIENT_BYTES + turns)
        offers = trees * vectors * all_bins * (shape.TRANSFER_BYTES + 4 * ring.SUM_BITS / 8)
        traffic = plan.fits * hints + uploads + offers
        memory = all_bins * ring.N * 16 + len(partner_bins) * rows * _SPECTRUM_BYTES
        memory += min(_PADS_AHEAD_BYTES, 16 * vectors * rows)
        unit = slowness()
        partners = [unit * work for work in partners]
        return Cost(unit * active, partners, traffic, memory, unit * serial)
