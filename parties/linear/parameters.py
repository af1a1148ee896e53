"""The parameters of linear models. Where scikit-learn has one, the name is its."""

from typing import Annotated, Literal

from msgspec import Meta

from parties.core.labels import LOG_LINKED
from parties.core.parameters import Exclude, PaillierParameters, TweediePower
from protocol.errors import InputError
from protocol.messages.linear import MAX_PASSES
from protocol.text import Option

DEFAULT_MAX_ITER = 200
EXACT_DISCLOSES = (
    "adds no noise and rounds no score, so it can show partners single labels, and the active "
    "party the values of their columns"
)


class LinearParameters(PaillierParameters, frozen=True, kw_only=True):
    """The settings of a linear fit or a screening, which all parties agree on."""

    exclude: Exclude = ()
    arbiter: Annotated[
        bool, Meta(description="An arbiter holds the key. Without one, each party has its own.")
    ] = True
    loss: Annotated[
        Literal["taylor", "exact"],
        Meta(
            description="The second-order loss, or maximum likelihood with standard errors. "
            "Poisson, gamma and Tweedie need exact."
        ),
    ] = "taylor"
    tweedie_variance_power: TweediePower = 1.5
    reg_lambda: Annotated[
        float,
        Meta(ge=0, le=1e15, description="L2 penalty on standardised coefficients; 0 if exact."),
    ] = 1.0
    max_passes: Annotated[
        int,
        Meta(
            ge=1,
            le=MAX_PASSES,
            description="Most passes of the exact fit, each scoring every row; "
            "20 for gamma and Tweedie.",
        ),
    ] = 10
    max_iter: Annotated[int, Meta(ge=1, le=100_000, description="Most steps of the solver.")] = (
        DEFAULT_MAX_ITER
    )
    tol: Annotated[
        float, Meta(ge=1e-12, le=1, description="Stop once the gradient is this small.")
    ] = 1e-8
    calibrate: Annotated[
        bool, Meta(description="Calibrate probabilities, which scores some training rows.")
    ] = True
    calibration_rows: Annotated[
        int, Meta(ge=10, description="Most training rows to score for calibration.")
    ] = 20_000
    min_category_rows: Annotated[
        int,
        Meta(ge=1, description="Categories, bins and missing values with fewer rows are pooled."),
    ] = 10
    max_categories: Annotated[
        int, Meta(ge=2, le=1024, description="Most one-hot features for a column.")
    ] = 64
    information_value: Annotated[
        bool, Meta(description="Measure the information value of every party's columns.")
    ] = False
    min_iv: Annotated[
        float, Meta(ge=0, le=100, description="Leave out columns of less information value.")
    ] = 0.0
    max_correlation: Annotated[
        Annotated[float, Meta(gt=0, le=1)] | None,
        Meta(description="Of two columns that correlate more, leave out the less informative."),
    ] = None
    period: Annotated[
        Literal["month", "quarter", "year"],
        Meta(description="In screening, the periods of a date column that stability compares."),
    ] = "month"
    woe: Annotated[
        bool, Meta(description="Encode columns by weight of evidence, and make points tables.")
    ] = False
    bins: Annotated[
        int, Meta(ge=2, le=4096, description="Most bins for a column of numbers or dates.")
    ] = 10
    monotone_bins: Annotated[
        bool, Meta(description="Merge ranges until their evidence only rises or only falls.")
    ] = False
    min_bin_fraction: Annotated[
        float,
        Meta(ge=0, le=0.5, description="Merge bins until each has this fraction of the rows."),
    ] = 0.0
    drop_reversed: Annotated[
        bool, Meta(description="Drop columns whose sign reverses their evidence, and fit again.")
    ] = False
    whole_points: Annotated[
        bool, Meta(description="Round each bin's points to a whole number.")
    ] = False
    base_points: Annotated[
        float, Meta(ge=-1e9, le=1e9, description="A scorecard's points at base_odds.")
    ] = 600.0
    base_odds: Annotated[
        float, Meta(gt=0, le=1e9, description="Odds against the positive label at base_points.")
    ] = 50.0
    pdo: Annotated[
        float, Meta(gt=0, le=1e9, description="Points that double the odds on a scorecard.")
    ] = 20.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.objective not in (None, "binary", "regression", *LOG_LINKED):
            raise InputError(f"hetero-lr has no {self.objective} objective: use secureboost")
        if self.log_linked and not self.exact:
            raise InputError(
                "hetero-lr fits {} only with {}. That {}. Every data party must consent with {}",
                Option("objective", self.objective),
                Option("loss", "exact"),
                EXACT_DISCLOSES,
                Option("allow_exact", True),
            )
        if (self.drop_reversed or self.whole_points) and not self.woe:
            raise InputError(
                "{} and {} are for a scorecard: add {}",
                Option("drop_reversed", True),
                Option("whole_points", True),
                Option("woe", True),
            )

    @property
    def exact(self) -> bool:
        return self.loss == "exact"

    @property
    def log_linked(self) -> bool:
        """Whether the model predicts the exponential of its margin."""
        return self.objective in LOG_LINKED

    def by_passes(self, binary: bool) -> bool:
        """Whether the fit takes several passes over the rows, given whether the label is binary."""
        return self.exact and (binary or self.log_linked)

    @property
    def max_calibration_rows(self) -> int:
        """How many rows may be scored for calibration. An exact fit needs none."""
        return self.calibration_rows if self.calibrate and not self.exact else 0

    def in_effect(self) -> dict[str, object]:
        return {"information_value": self.binned}

    def max_scored_records(self, training: int, validation: int) -> int:
        passes = self.max_passes if self.exact else 0
        return validation + min(self.max_calibration_rows, training) + passes * training

    @property
    def selects(self) -> bool:
        """Whether the job leaves out columns by their information values or correlations."""
        return self.min_iv > 0 or self.max_correlation is not None

    @property
    def binned(self) -> bool:
        """Whether the job counts labels by bin before it fits."""
        return self.information_value or self.woe or self.selects
