"""The messages of linear models. `parties.linear.active` shows their order."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from protocol.messages.base import Count, Message, PartyName

MAX_FEATURES = 2**13  # of one party, after one-hot encoding
MAX_PENALTY = 1e8  # a larger one would only move coefficients by less than fixed point shows
MAX_SCORE = 1e300  # a party's part of a score, so that all the parts add up without overflow
MAX_ZEROS = 2**15
MAX_EVIDENCE = 1e4
MAX_PASSES = 100
MAX_PERIODS = 1000
MIN_RESOLUTION = 1e-6
MIN_LEVERAGE_CAP = 0.01  # so that the labels' noise has a deviation of 0.1 or more

Width = Annotated[int, Meta(ge=0, le=MAX_FEATURES)]
ReasonCode = Annotated[str, Meta(min_length=1, max_length=200)]
Pseudonym = Annotated[str, Meta(pattern=r"^\w[\w .()%/-]{0,63}\Z")]  # a number, or a chosen name
Factor = Annotated[float, Meta(ge=-1e30, le=1e30)]
AgreementKey = Annotated[bytes, Meta(min_length=32, max_length=32)]  # X25519
Size = Annotated[float, Meta(ge=0, le=1e30)]


class FittingRows(Message, frozen=True):
    """Which shared rows validate and which calibrate, whether rows have weights, and the penalty
    for a row of average weight, which shows that average. Under the log link a penalty also
    shows the average of a power of the first predictions. No row's weight or label."""

    held_out: bytes
    calibrating: bytes
    weighted: bool
    penalty: Annotated[float, Meta(ge=0, le=MAX_PENALTY)]


class LabelKind(Message, frozen=True):
    """Whether the label has two values, which decides how an exact fit goes."""

    binary: bool


class BinKind(Struct, frozen=True, forbid_unknown_fields=True):
    """A description of one column's bins, without their edges."""

    ordinary: Count  # the first bins are ranges or categories, and the rest special or missing
    ordered: bool  # ranges
    direction: Annotated[int, Meta(ge=-1, le=1)]
    fixed: bool  # its owner chose the edges


class BinKinds(Message, frozen=True):
    """For each of the sender's columns: its pseudonym, which of its bins are ranges or categories,
    any direction that its owner asks for, and whether the owner chose the edges. No edge."""

    kinds: list[BinKind]
    pseudonyms: list[Pseudonym]


class InformationValues(Message, frozen=True):
    """For each of the receiver's columns, one number: how well it tells the two labels apart.
    That can give a bin's label counts exactly, and has no noise."""

    values: bytes  # float64


class InformationWithheld(Message, frozen=True):
    """Nothing: the sender keeps the information values of the receiver's columns to itself."""


class WeightsOfEvidence(Message, frozen=True):
    """For each bin of the receiver's selected columns, its odds of the label against the overall
    odds. That shows the bins' label rates, so the sender must have consented."""

    values: bytes  # float64


class SelectedColumns(Message, frozen=True):
    """Which of the receiver's columns the model may use. That choice follows from the labels
    without noise."""

    flags: bytes


class FeatureCount(Message, frozen=True):
    """How many features the sender's columns become."""

    width: Width


class FeatureCounts(Message, frozen=True):
    """How many features each data party has."""

    widths: list[Width]


class LeverageCap(Message, frozen=True):
    """The largest leverage that the sender lets a row have, which follows from the numbers of rows
    and features. With it comes a random tag, which shows only whether the sender's rows and
    features are those of an earlier fit of the same search."""

    value: Annotated[float, Meta(ge=MIN_LEVERAGE_CAP, le=1)]
    tag: Annotated[bytes, Meta(min_length=32, max_length=32)]


class LabelNoise(Message, frozen=True):
    """How much noise the labels get in this fit, and the penalty that offsets it. Through its own
    columns, the receiver can then test one label with a signal of at most 1, even if it knows all
    the others (Gaussian differential privacy, mu = 1), and sqrt(k) over k draws. For a numeric
    label that holds for a change of about one standard deviation, and a farther label is exposed in
    proportion. Through the solver the signal can be larger. Row weights, weights of evidence,
    information values and a selection by them are outside this bound, and features get no noise."""

    deviation: Annotated[float, Meta(gt=0, le=1)]  # for classes 0 and 1, or times a number's own
    penalty: Annotated[float, Meta(ge=0, le=MAX_PENALTY)]


class ArbiterKey(Message, frozen=True):
    """The sender's public key."""

    n: bytes


class OwnKey(Message, frozen=True):
    """The sender's public keys: one that hides its features, and one to agree on masks with."""

    n: bytes
    agreement: AgreementKey


class OwnKeys(Message, frozen=True):
    """The public keys of all data parties."""

    moduli: list[bytes]
    agreements: list[AgreementKey]


class EncryptedFeatures(Message, frozen=True):
    """One party's features for a batch of rows, under a key that the receiver does not hold."""

    protection = "encrypted"
    ciphertexts: bytes


class ZerosWanted(Message, frozen=True):
    """That rows have weights, and from the amount asked for, how many rows there are."""

    count: Annotated[int, Meta(ge=1, le=MAX_ZEROS)]
    in_all: Annotated[int, Meta(ge=1, le=2**50)]


class EncryptedZeros(Message, frozen=True):
    """Encryptions of zero, to randomise weighted features with. They hold no data."""

    protection = "encrypted"
    ciphertexts: bytes


class EncryptedWeights(Message, frozen=True):
    """The weights of a batch of rows, under the sender's own key."""

    protection = "encrypted"
    ciphertexts: bytes


class MaskedProducts(Message, frozen=True):
    """The weighted cross products of the sender's features times its direction, under a fresh
    uniform mask. They decrypt to random numbers."""

    protection = "masked"
    ciphertexts: bytes


class BatchDone(Message, frozen=True):
    """One more batch of rows is done, and so roughly how many rows there are."""

    number: Count


class BatchSaved(Message, frozen=True):
    """The sender has a checkpoint for this batch."""

    number: Count


class GradientLengths(Message, frozen=True):
    """How many ciphertexts each party's gradient takes, and so roughly how many features it has.
    The receiver decrypts no more than all data parties declare."""

    lengths: list[Width]


class NextDirection(Message, frozen=True):
    """The solver goes on: one number that all parties use, the rate of its progress."""

    momentum: Size


class GradientParts(Message, frozen=True):
    """The sender's part of the parties' gradients, encrypted. Without an arbiter, the receiver can
    decrypt the sum of all partners' parts of its own gradient: sums over all rows that show how
    its features go with their scores."""

    protection = "encrypted"
    ciphertexts: bytes


class EncryptedGradient(Message, frozen=True):
    """The receiver's own gradient, under its own key: sums over all rows that show how its
    features go with the label and with the other parties' scores."""

    protection = "encrypted"
    ciphertexts: bytes


class MaskedGradients(Message, frozen=True):
    """Each party's gradient under a fresh uniform mask. It decrypts to random numbers, whose
    amount shows roughly how many features each party has."""

    protection = "masked"
    ciphertexts: list[bytes]


class OpenedGradient(Message, frozen=True):
    """The receiver's own gradient, once it takes its mask off: sums over all rows that show how
    its features go with the label and with the other parties' scores."""

    plaintexts: bytes


class Curvature(Message, frozen=True):
    """One number: the sender's part of how the loss bends along this step."""

    value: Annotated[float, Meta(ge=-1e60, le=1e60)]


class StepLength(Message, frozen=True):
    """One number that all parties use: how far this step goes."""

    value: Size


class GradientSize(Message, frozen=True):
    """One number: how far the sender's coefficients are from their best values."""

    value: Size


class SolverDone(Message, frozen=True):
    """The solver has stopped, and whether it converged."""

    converged: bool


class Reversal(Message, frozen=True):
    """One number: the largest of the sender's coefficients that have the wrong sign, or 0."""

    value: Size


class ColumnDropped(Message, frozen=True):
    """Whether some party drops a column for its sign, and whether the receiver does."""

    anywhere: bool
    yours: bool


class Resolution(Message, frozen=True):
    """One power of ten: how far outliers dwarf the other values, in the worst of the sender's
    features."""

    value: Annotated[float, Meta(ge=MIN_RESOLUTION, le=1)]


class PenaltyTerms(Message, frozen=True):
    """The sizes of the sender's coefficients and of its direction, and the angle between them.
    Under the log link, also those of its earlier directions, and the angles among them all."""

    products: bytes  # float64: the matrix of their inner products


class Blend(Message, frozen=True):
    """How much of the receiver's coefficients and of its direction fit best: two numbers. Under
    the log link, one more for each of its earlier directions."""

    factors: Annotated[list[Factor], Meta(min_length=2, max_length=MAX_PASSES + 1)]


class Reweighting(Message, frozen=True):
    """The rows go by again, weighted by p (1 - p) for their probability p, or under the log link by
    a power of their prediction. With a penalty, it shows the average of those weights."""

    penalty: Annotated[float, Meta(ge=0, le=MAX_PENALTY)]


class NextPass(Message, frozen=True):
    """The exact fit has not converged, and asks for the scores of one more direction."""


class PassesDone(Message, frozen=True):
    """The exact fit has stopped, and why."""

    outcome: Literal["converged", "separable", "unfinished"]


class ErrorScale(Message, frozen=True):
    """What turns variances into standard errors: it shows the sum of the weights of the last
    `Reweighting`, which for Poisson counts is their total, and for gamma and Tweedie is divided by
    the dispersion. After least squares it shows the spread of the residuals."""

    factor: Annotated[float, Meta(ge=0, le=MAX_SCORE)]
    freedom: Annotated[int, Meta(ge=1, lt=2**31)] | None = None


class InterceptPart(Message, frozen=True):
    """One number: what the sender's columns add to the margin of a row of zeros."""

    value: Annotated[float, Meta(ge=-MAX_SCORE, le=MAX_SCORE)]


class PartialScores(Message, frozen=True):
    """The sender's part of each scored record's margin: a weighted sum of its features. A model
    that was fitted with label noise rounds it, which hides fine columns but not those of few
    values. In an exact fit, another such sum of every training row in each pass."""

    scores: bytes  # float64


class ReasonScores(Message, frozen=True):
    """The sender's part of each explained record's margin, divided among the reason codes that
    it chose to give, and rounded if the part is. Empty if it gives none."""

    parts: dict[ReasonCode, bytes]  # float64


class ScoreScale(Message, frozen=True):
    """One number that turns coefficients into the label's units: the slope of the calibration, or
    the spread of a numeric label. It follows from the labels without noise."""

    factor: Annotated[float, Meta(ge=-MAX_SCORE, le=MAX_SCORE)]


class TotalImportance(Message, frozen=True):
    """One number: the importance of all the sender's columns together."""

    value: Annotated[float, Meta(ge=0, le=MAX_SCORE)]


class OfferedColumns(Message, frozen=True):
    """The pseudonym or published name of each of the sender's columns, the fraction of the shared
    rows in which it is missing, and whether the sender consents to correlations."""

    pseudonyms: list[Pseudonym]
    missing: list[Annotated[float, Meta(ge=0, le=1)]]
    correlates: bool


class ScreeningPlan(Message, frozen=True):
    """Whether the label has two values; which shared rows lie in the same period, and the order of
    the periods, but no date; who refuses correlations, or else every party's pseudonyms."""

    binary: bool
    periods: Annotated[int, Meta(ge=0, le=MAX_PERIODS)]
    period_of_row: bytes  # int16
    refusing: list[PartyName]
    pseudonyms: list[list[Pseudonym]]


class Stabilities(Message, frozen=True):
    """For each of the sender's columns and each period, one number: how far the column's
    distribution lies from that of the first period."""

    values: bytes  # float64


class ColumnWidths(Message, frozen=True):
    """How many features each of the sender's columns becomes."""

    widths: list[Width]


class FeatureCorrelations(Message, frozen=True):
    """The correlation of each of the sender's features with every party's features. The sender
    must have consented."""

    values: bytes  # float64


class ColumnCorrelations(Message, frozen=True):
    """The correlation of each of the receiver's columns with every party's columns, and its
    variance inflation factor. Every party must have consented."""

    values: list[Annotated[float, Meta(ge=-1, le=1)] | None]
    inflation: list[Annotated[float, Meta(ge=0)] | None]
