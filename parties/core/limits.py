"""The limits and consents that a data owner sets, and that its own party enforces.

They reduce what partners can learn, and do not eliminate it.
"""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from protocol.errors import LimitError

SchemeName = Literal["paillier", "lattice", "paillier-open"]

# The defaults of a standing partner: a passive party that runs apart from the others, as an agent
# or with a job file. Where one person holds every table, there is nobody to protect it from.
STANDING_DEFAULTS = {"max_bins": 32, "min_bin_rows": 10, "min_overlap": 100}


class Limits(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One party's limits and consents. Each field is also a flag and a key of a settings file."""

    columns: Annotated[
        tuple[str, ...] | None,
        Meta(
            description="The only columns to use. Default for a standing partner: those that its "
            "table had when it was first read."
        ),
    ] = None
    max_bins: Annotated[
        Annotated[int, Meta(ge=2, lt=2**16)] | None,
        Meta(
            description="Most bins into which a partner cuts a number or a date, once for all "
            "jobs. Default for a standing partner: 32."
        ),
    ] = None
    min_overlap: Annotated[
        int,
        Meta(ge=1, description="Fewest shared ids to train on. For a standing partner: 100."),
    ] = 1
    min_node_rows: Annotated[
        int,
        Meta(
            ge=1,
            description="Fewest rows in a tree node that this party answers for. Except under "
            "paillier-open, it relies on the active party for that.",
        ),
    ] = 1
    min_bin_rows: Annotated[
        int,
        Meta(
            ge=1,
            description="Fewest training rows in a bin; smaller bins are merged. Within one node "
            "a bin can still hold fewer. For a standing partner: 10.",
        ),
    ] = 1
    min_key_bits: Annotated[
        int,
        Meta(
            ge=0,
            description="Smallest Paillier key that this party works under. The lattice scheme "
            "counts as 3072 bits.",
        ),
    ] = 0
    require_scheme: Annotated[
        SchemeName | None,
        Meta(
            description="The only scheme that this party trains under. lattice also refuses "
            "linear models, screening and --no-hide-paths."
        ),
    ] = None
    hide_paths: Annotated[
        bool | None,
        Meta(
            description="Keep from partners which way a scored record goes in the trees. On "
            "unless the active party turns it off; a partner that states it insists on it."
        ),
    ] = None
    max_scored: Annotated[
        Annotated[int, Meta(ge=0)] | None,
        Meta(
            description="Most records that one model may score or explain, over its life. Rows "
            "count too if --init-model or a linear fit scores them in training."
        ),
    ] = None
    max_lookups: Annotated[
        Annotated[int, Meta(ge=0)] | None,
        Meta(
            description="Most ids that a partner may look up for one model, training included, "
            "whether or not this party holds them. With it, long lists are matched by the slower "
            "protocol."
        ),
    ] = None
    max_epsilon: Annotated[
        Annotated[float, Meta(gt=0)] | None,
        Meta(description="A client joins only a job whose --dp-epsilon is this or less."),
    ] = None
    max_delta: Annotated[
        float, Meta(gt=0, le=1, description="The largest --dp-delta that --max-epsilon accepts.")
    ] = 1e-5
    allow_explain: Annotated[
        bool, Meta(description="Answer the extra questions that explaining a score takes.")
    ] = False
    allow_drift: Annotated[
        bool,
        Meta(
            description="In `vfl evaluate` of 100 records or more, show the stability index of "
            "each column, unnamed."
        ),
    ] = False
    allow_woe: Annotated[
        bool,
        Meta(
            description="Tell partners their information values, and for --woe their label rates."
        ),
    ] = False
    allow_exact: Annotated[
        bool, Meta(description="Take part in --loss exact, which has no noise and no rounding.")
    ] = False
    allow_weight: Annotated[
        bool, Meta(description="Fit a linear model with --weight, which gets no noise.")
    ] = False
    allow_single_column: Annotated[
        bool,
        Meta(
            description="Give a linear score or reason code that rests on one column, and shows it."
        ),
    ] = False
    allow_correlation: Annotated[
        bool, Meta(description="Show how this party's columns correlate with all others.")
    ] = False
    allow_two_clients: Annotated[
        bool, Meta(description="Join a sum of two clients, where each learns the other's part.")
    ] = False
    allow_categories: Annotated[
        tuple[str, ...],
        Meta(description="Column that may identify people, whose values a client may yet name."),
    ] = ()
    reason_codes: Annotated[
        dict[str, str],
        Meta(description="For a column, the reason that explanations may show for it."),
    ] = {}

    @property
    def hides_paths(self) -> bool:
        """Whether this party insists on hidden paths, and so refuses open ones."""
        return bool(self.hide_paths) or self.require_scheme == "lattice"

    @property
    def shows_paths(self) -> bool:
        """Whether this party has turned hidden paths off, which only the active party can do."""
        return self.hide_paths is False and not self.hides_paths

    def check_scheme(self, scheme: SchemeName) -> None:
        """Raise `LimitError` if this party requires another scheme."""
        if self.require_scheme not in (None, scheme):
            raise LimitError(
                f"the job's scheme is {scheme}, and this party's require_scheme is "
                f"{self.require_scheme}",
                "require_scheme",
            )

    def check_key(self, bits: int) -> None:
        """Raise `LimitError` unless this party works under a Paillier key of this size.

        Linear models, screenings and trees under Paillier all call this.
        """
        if self.require_scheme == "lattice":
            self.check_scheme("paillier")
        if bits < self.min_key_bits:
            raise LimitError(
                f"the job's key has {bits} bits, and this party's min_key_bits is "
                f"{self.min_key_bits}",
                "min_key_bits",
            )

    def check_privacy(self, epsilon: float | None, delta: float = 0.0) -> None:
        """Raise `LimitError` unless a job's differential privacy is as strong as this party asks.

        `epsilon` is None for a job without differential privacy.
        """
        if self.max_epsilon is None:
            return
        if epsilon is None or epsilon > self.max_epsilon or delta > self.max_delta:
            privacy = f"epsilon {epsilon:g} and delta {delta:g}" if epsilon else "no dp_epsilon"
            raise LimitError(
                f"the job has {privacy}, and this party's max_epsilon is {self.max_epsilon:g} "
                f"with a max_delta of {self.max_delta:g}",
                "max_epsilon",
            )
