"""The figures by group and the swap sets, against Fairlearn, statsmodels and plain counting."""

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as fair
from scipy import stats
from statsmodels.stats import proportion

from parties.core.context import Progress
from parties.core.labels import Target
from parties.core.table import Column
from parties.linear.model import Points
from protocol.errors import InputError
from vfl.reports.evaluation.cutoff import Cutoff
from vfl.reports.evaluation.estimates import Rate, difference, disparity, mean, ratio
from vfl.reports.evaluation.groups import add_groups
from vfl.reports.evaluation.layout import printed_tables
from vfl.reports.evaluation.quality import Backtest
from vfl.reports.evaluation.result import Evaluation
from vfl.reports.evaluation.segments import groups_of
from vfl.reports.evaluation.swaps import add_swaps, approve_lowest
from vfl.tables.options import FileOptions, TableOptions
from vfl.tables.outcomes import OutcomeColumns
from vfl.tables.reader import read_scoring_table, read_training_table

BINARY = Target("y", "binary", ("0", "1"))


def column(names):
    values = pd.Categorical(names)
    codes = np.where(values.codes < 0, np.nan, values.codes)
    return Column("band", "category", codes, tuple(values.categories))


def blank():
    return Evaluation(party="bank", run="", evaluated="", max_drift=0.25)


def reviewed(names, y, scores, weights=None, cutoff=None, target=BINARY):
    y = np.array(y, float)
    scores = np.array(scores, float).reshape(len(y), -1)
    backtest = Backtest(target, y, np.ones(len(y)) if weights is None else weights, scores)
    evaluation = blank()
    approved = None if cutoff is None else scores[:, 0] <= cutoff
    add_groups(evaluation, backtest, groups_of(column(names)), approved)
    assert "nan" not in str([table.lines for table in printed_tables(evaluation)])
    return evaluation


def by_group(evaluation):
    return {row["group"]: row for row in evaluation.tables["groups"]}


@pytest.mark.parametrize("weighted", [False, True])
def test_the_figures_equal_fairlearns(weighted):
    random = np.random.default_rng(0)
    names = random.choice(["a", "b", "c"], 300, p=[0.6, 0.3, 0.1])
    scores = random.beta(2, 5, 300).round(1)  # so that some lie on the cutoff
    y = (random.random(300) < scores + 0.1 * (names == "b")).astype(int)
    weights = random.uniform(0.1, 3, 300) if weighted else np.ones(300)
    declined = (scores > 0.3).astype(int)
    measures = {
        "approval_rate": lambda *rows, **more: fair.selection_rate(*rows, pos_label=0, **more),
        "false_positive_rate": fair.false_positive_rate,
        "false_negative_rate": fair.false_negative_rate,
    }
    frame = fair.MetricFrame(
        metrics=measures,
        y_true=y,
        y_pred=declined,
        sensitive_features=names,
        sample_params={name: {"sample_weight": weights} for name in measures},
    )
    evaluation = reviewed(names, y, scores, weights, cutoff=0.3)
    table = evaluation.table("groups")
    disparities = evaluation.table("disparities").set_index("measure")
    for name in measures:
        assert table[name].tolist() == pytest.approx([frame.overall[name], *frame.by_group[name]])
        assert disparities.difference[name] == pytest.approx(frame.difference()[name])
        assert disparities.ratio[name] == pytest.approx(frame.ratio()[name])
    assert table.approval_ratio.min() == pytest.approx(frame.ratio()["approval_rate"])
    for name, values in {
        "mean_score": scores,
        "label_rate": y,
        "calibration_gap": y - scores,
    }.items():
        means = fair.MetricFrame(
            metrics=fair.mean_prediction,
            y_true=y,
            y_pred=values,
            sensitive_features=names,
            sample_params={"sample_weight": weights},
        )
        assert table[name].tolist() == pytest.approx([means.overall, *means.by_group])


@pytest.mark.parametrize(("count", "rows"), [(0, 5), (7, 20), (20, 20), (300, 1000)])
def test_intervals_equal_those_of_statsmodels(count, rows):
    rate = Rate.of(np.arange(rows) < count, np.full(rows, 0.3))
    wilson = proportion.proportion_confint(count, rows, method="wilson")
    assert (rate.estimate().low, rate.estimate().high) == pytest.approx(wilson)
    gap = difference(rate, Rate(12 / 40, 40))
    newcombe = proportion.confint_proportions_2indep(count, rows, 12, 40, method="newcomb")
    assert (gap.low, gap.high) == pytest.approx(newcombe)


def test_the_ratio_has_the_interval_at_whose_ends_the_scaled_difference_reaches_zero():
    first, second = Rate(0.35, 20), Rate(0.6, 50)
    one, other = first.estimate(), second.estimate()
    found = ratio(first, second)
    below = np.hypot(one.value - one.low, found.low * (other.high - other.value))
    above = np.hypot(one.high - one.value, found.high * (other.value - other.low))
    assert one.value - found.low * other.value == pytest.approx(below)
    assert found.high * other.value - one.value == pytest.approx(above)


def test_a_mean_has_students_interval():
    values = np.random.default_rng(0).normal(size=9)
    found = mean(values, np.full(9, 2.0))
    assert (found.low, found.high) == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval()
    )


def test_weighted_intervals_cover_the_true_rate():
    random = np.random.default_rng(0)
    found = [
        Rate.of(random.random(200) < 0.3, random.lognormal(size=200)).estimate() for _ in range(500)
    ]
    assert 0.92 < np.mean([one.low < 0.3 < one.high for one in found]) < 0.98


def test_many_equal_groups_seldom_seem_to_differ():
    random = np.random.default_rng(0)
    samples = random.binomial(100, 0.7, (150, 6)) / 100
    found = [disparity([Rate(value, 100) for value in sample]) for sample in samples]
    assert np.mean([gap.low > 0 for gap, _ in found]) < 0.08
    assert np.mean([quotient.high < 1 for _, quotient in found]) < 0.08
    gap, quotient = disparity([Rate(0.5, 500), Rate(0.7, 500), Rate(0.7, 500)])
    assert 0 < gap.low < 0.2 < gap.high and quotient.low < 5 / 7 < quotient.high < 1


def test_an_undefined_rate_is_empty_and_is_no_disparity():
    names = ["large"] * 40 + ["all good", "all good", "unlabelled", "unscored"]
    y = [0, 1] * 20 + [0, 0, np.nan, 1]
    scores = [0.1, 0.9, 0.9, 0.1] * 10 + [0.1, 0.1, 0.1, np.nan]
    evaluation = reviewed(names, y, scores, cutoff=0.5)
    groups = by_group(evaluation)
    assert groups["all good"]["false_negative_rate"] is None
    assert groups["all good"]["false_positive_rate_high"] > 0.6
    assert (groups["unlabelled"]["approval_rate"], groups["unlabelled"]["label_rate"]) == (1, None)
    assert (groups["unscored"]["rows"], groups["unscored"]["approval_rate"]) == (1, None)
    assert evaluation.facts["reference group"] == "large"
    assert evaluation.table("disparities").measure.tolist() == [
        "approval_rate",
        "false_positive_rate",
    ]


@pytest.mark.parametrize("cutoff", [0.01, 0.99])
def test_approving_all_or_none_needs_no_labels(cutoff):
    evaluation = reviewed(list("aabb"), [np.nan] * 4, [0.2, 0.4, 0.6, 0.8], cutoff=cutoff)
    assert evaluation.facts["approval rate"] == round(cutoff)
    assert evaluation.table("disparities").difference.tolist() == [0]


@pytest.mark.parametrize(
    ("target", "scores", "expected"),
    [
        (BINARY, [0.2, 0.4, 0.5], {"label_rate": 0.5, "calibration_gap": 0.2}),
        (Target("y", "regression"), [2, 4, 5], {"label_mean": 0.5, "calibration_gap": -2.5}),
        (Target("y", "cox"), [2, 4, 5], {"event_rate": 0.5, "calibration_gap": None}),
        (
            Target("y", "multiclass", ("a", "b")),
            [[0.6, 0.4], [0.2, 0.8], [1, 0]],
            {"accuracy": 1, "calibration_gap": 0.3},
        ),
    ],
)
def test_without_a_cutoff_any_model_has_figures_by_group(target, scores, expected):
    row = by_group(reviewed(list("aab"), [0, 1, 1], scores, target=target))["a"]
    assert {name: row.get(name) for name in expected} == pytest.approx(expected)
    assert "approval_rate" not in row


def test_groups_are_in_order_and_missing_values_have_their_own():
    groups = groups_of(column(["10", None, "9", "(empty)", "a"]))
    assert [(name, *rows) for name, rows in groups.items()] == [
        ("9", 2),
        ("10", 0),
        ("(empty)", 3),
        ("a", 4),
        ("((empty))", 1),
    ]
    with pytest.raises(InputError, match="makes 61 groups, and the limit is 60"):
        groups_of(column(list(map(str, range(61)))))


def test_one_group_is_never_counted_under_two_spellings():
    rows = pd.DataFrame({"id": [1, 2, 3], "y": [0, 1, 1], "x": [1, 2, 3]})
    schema = read_training_table(rows, TableOptions(label="y"), party="bank", labelled=True).schema

    def groups(other):
        new = rows.assign(area=["North East", other, "South"])
        asked = OutcomeColumns(groups="area")
        loaded = read_scoring_table(new, FileOptions(), schema, party="bank", asked=asked)
        return list(groups_of(loaded.outcomes.groups))

    assert groups(" North East ") == ["North East", "South"]
    for other in ("North\N{NO-BREAK SPACE}East", "North  East", "north east"):
        with pytest.raises(InputError, match=r"column 'area' has both .* Spell them alike"):
            groups(other)


def test_a_cutoff_warns_if_most_rows_count_as_bad():
    warnings = []
    progress = Progress()
    progress.warn = warnings.append
    cutoff = Cutoff.of(0.2, Target("repaid", "binary", ("0", "1")), None)
    for y in ([0, 0, 1], [np.nan], [1, 1, 1, 0, np.nan]):
        cutoff.warn_if_reversed(np.array(y), progress)
    (warning,) = map(str, warnings)
    assert "takes repaid = '1' for the bad outcome, and 75% of the rows" in warning


def test_a_cutoff_is_a_probability_or_a_scorecards_points():
    card = Points(at_even_odds=500, per_margin=-100, whole=True)
    margins = np.array([[-1.0], [0.0], [0.004], [1.0]])
    assert Cutoff.of(0.5, BINARY, card).approves(margins).tolist() == [True, True, False, False]
    assert Cutoff.of(500, BINARY, card).approves(margins).tolist() == [True, True, True, False]
    for value, points in [(0, None), (1, None), (20, None), (np.nan, card), (np.inf, card)]:
        with pytest.raises(InputError, match="above 0 and below 1"):
            Cutoff.of(value, BINARY, points)
    with pytest.raises(InputError, match="is for a binary model, and this is poisson"):
        Cutoff.of(0.5, Target("y", "poisson"), None)


def test_swap_sets_equal_plain_counts():
    random = np.random.default_rng(0)
    scores, alone, y = random.random((3, 200))
    y = (y < scores).astype(float)
    matched = np.arange(200) >= 20
    approved = scores <= 0.4
    evaluation = blank()
    backtest = Backtest(BINARY, y, np.ones(200), scores[:, None])
    add_swaps(evaluation, backtest, {}, matched, approved, alone <= 0.6, alone)
    table = evaluation.table("swaps").set_index(["basis", "set"])
    last = np.sort(alone[matched])[approved[matched].sum() - 1]
    for basis, before in {"same cutoff": alone <= 0.6, "same approval rate": alone <= last}.items():
        sets = {"swapped in": approved & ~before, "swapped out": ~approved & before}
        for name, members in sets.items():
            row = table.loc[basis, name]
            bad = y[members & matched]
            assert (row.rows, row.share) == (len(bad), pytest.approx(len(bad) / 180))
            wilson = proportion.proportion_confint(bad.sum(), len(bad), method="wilson")
            found = row[["bad_rate", "bad_rate_low", "bad_rate_high"]].tolist()
            assert found == pytest.approx([bad.mean(), *wilson])


def test_rows_that_tie_at_the_last_score_share_the_approvals_that_are_left():
    margins = np.array([2.0, 1, 2, 3])
    weights = np.array([1.0, 1, 3, 2])
    like = np.array([False, False, False, True])
    assert approve_lowest(margins, weights, like).tolist() == [0.25, 1, 0.25, 0]
