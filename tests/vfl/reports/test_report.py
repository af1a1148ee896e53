import re
import shutil
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import vfl
from parties.algorithm import Validation
from parties.core.labels import Target
from parties.trees.forest import Forest, Node, Tree
from parties.trees.rules import Rule
from protocol.errors import InputError
from tests.helpers.processes import SMALL_KEY, customers, run_vfl, succeeded, together, write_job
from vfl.reports.audit import audit
from vfl.reports.report import write_report
from vfl.reports.report.comparison import compare, resample_count, resamples
from vfl.reports.report.held_out import HeldOut
from vfl.reports.report.quality import confusion, quality_plots
from vfl.reports.report.traffic import phases
from vfl.reports.report.tree import TreeDrawing
from vfl.store.auditlog import AuditLog
from vfl.store.files import write_stored
from vfl.store.folder import RunFolder

pytestmark = pytest.mark.slow

SCRIPT = "<script>alert(1)</script>"
CHINESE = "年收入"
LABEL = "_<i>$y$"
NO = "_$no$"
YES = "<b>违约"
SECRET_COLUMN = "tariffwatch"
SECRET_CATEGORY = "platinumplan"
SECRET_VALUE = 987_000
BINARY = Target("y", "binary", ("0", "1"))
THREE_CLASSES = Target("y", "multiclass", ("a", "b", "c"))
NUMBER = Target("y", "regression")
OUR_TAGS = (
    "html head meta title style body header main footer section h1 h2 h3 p span div b i code table "
    "thead tr th td dl dt dd figure figcaption svg defs g path use text clippath rect"
)


class Page(HTMLParser):
    """What a browser would make of a report: its tags, its text, and the text in its plots."""

    def __init__(self, path):
        super().__init__()
        self.source = path.read_text("utf-8")
        self.tags = []
        self.pieces = []
        self.in_plots = []
        self.feed(self.source)
        self.text = " ".join(" ".join(self.pieces).split())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        if self.lasttag == "text":
            self.in_plots.append(data)
        elif self.lasttag != "style":
            self.pieces.append(data)


def tables(label):
    frame = customers(300)
    strength = frame.a + frame.b + 2 * frame.c
    labels = {
        "binary": np.where(frame.y, YES, NO),
        "classes": np.array([NO, YES, "third"])[np.digitize(strength, [-1, 1])],
        "number": strength,
    }
    bank = pd.DataFrame({"id": frame.id, SCRIPT: frame.a, CHINESE: frame.b, LABEL: labels[label]})
    plan = np.where(frame.d > 0, SECRET_CATEGORY, "basic")
    telco = pd.DataFrame({"id": frame.id, "plan": plan, SECRET_COLUMN: SECRET_VALUE + frame.c})
    return bank, telco


def train(folder, algorithm, label, *, clients=False, **parameters):
    bank, telco = tables(label)
    if clients:
        parties = {"server": {}}
        parties |= {f"c{i}": {"data": bank[i::3], "id": "id", "label": LABEL} for i in range(3)}
        roles = {name: "server" if name == "server" else "client" for name in parties}
    else:
        parameters |= SMALL_KEY
        parties = {"bank": {"data": bank, "label": LABEL}, "telco": {"data": telco}}
        roles = {"bank": "active", "telco": "passive"}
    if label == "binary":
        for settings in parties.values():
            settings |= {"positive_label": YES} if "label" in settings else {}
    if algorithm == "hetero-lr":
        parties["bank"]["allow_woe"] = True
        parties["judge"] = {}
        roles["judge"] = "arbiter"
    succeeded(together(write_job(folder, roles, algorithm, **parameters), parties))
    return folder / "run"


HELD_OUT = {"validation_fraction": 0.4}
RUNS = {
    "trees": ("secureboost", "binary", {"trees": 3, "depth": 3, **HELD_OUT}),
    "unvalidated": ("secureboost", "binary", {"trees": 1, "depth": 1}),
    "folds": ("secureboost", "classes", {"trees": 2, "depth": 2, "folds": 2}),
    "deep": (
        "cart",
        "number",
        {"depth": 12, "scheme": "paillier-open", "objective": "regression", **HELD_OUT},
    ),
    "scorecard": ("hetero-lr", "binary", {"woe": True, **HELD_OUT}),
    "fedavg": ("fedavg", "binary", {"clients": True, "model": "logistic", "rounds": 3, **HELD_OUT}),
    "client trees": ("cart", "classes", {"clients": True, "depth": 2}),
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    runs = {}

    def run(name):
        if name not in runs:
            algorithm, label, parameters = RUNS[name]
            runs[name] = train(tmp_path_factory.mktemp("report"), algorithm, label, **parameters)
        return runs[name]

    return run


@pytest.fixture
def bank(trained, tmp_path):
    """A copy of the active party's folder, with no other party's beside it."""
    return RunFolder(shutil.copytree(trained("trees") / "bank", tmp_path / "bank"))


def held_out(target, rows, weighted=False, seed=0):
    random = np.random.default_rng(seed)
    signal = random.normal(size=(rows, target.width))
    noisy = signal + random.normal(size=signal.shape)
    y = {"binary": noisy[:, 0] > 0.8, "multiclass": noisy.argmax(axis=1), "regression": noisy[:, 0]}
    weak = np.round(signal / 2 + random.normal(size=signal.shape))  # with many ties
    weights = random.integers(0, 4, rows).tolist() if weighted else None
    outputs = [target.outputs(margins).tolist() for margins in (signal, weak)]
    labels = y[target.objective].astype(float).tolist()
    return HeldOut.of(Validation(labels, *outputs, weights), target)


def oracle(metric, y, outputs, weights):
    first_output = outputs[:, 0]
    options = {"sample_weight": weights}
    if metric == "ks":
        false, true, _ = metrics.roc_curve(y, first_output, **options)
        return np.abs(true - false).max()
    if metric == "accuracy":
        chosen = outputs.argmax(axis=1) if outputs.shape[1] > 1 else first_output > 0.5
        return metrics.accuracy_score(y, chosen, **options)
    if metric == "logloss":
        return metrics.log_loss(y, outputs, **options)
    functions = {
        "auc": metrics.roc_auc_score,
        "aucpr": metrics.average_precision_score,
        "gini": lambda *rows, **options: 2 * metrics.roc_auc_score(*rows, **options) - 1,
        "rmse": metrics.root_mean_squared_error,
        "mae": metrics.mean_absolute_error,
    }
    return functions[metric](y, first_output, **options)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("target", "names"),
    [
        (BINARY, "auc ks aucpr gini logloss accuracy"),
        (THREE_CLASSES, "logloss accuracy"),
        (NUMBER, "rmse mae"),
    ],
)
def test_the_bootstrap_equals_scikit_learn_on_the_same_draws(target, names, weighted, monkeypatch):
    monkeypatch.setattr("vfl.reports.report.comparison.resample_count", lambda rows: 25)
    rows = held_out(target, 200, weighted)
    everyone = np.arange(len(rows.y))
    draws = [np.repeat(everyone, counts) for counts in resamples(len(rows.y), 7)]

    def both(metric, drawn):
        y = rows.y[drawn]
        weights = rows.weights[drawn]
        return [oracle(metric, y, model[drawn], weights) for model in (rows.baseline, rows.outputs)]

    lifts = compare(rows, 7)
    assert [lift.metric for lift in lifts] == names.split()
    for lift in lifts:
        changes = np.diff([both(lift.metric, drawn) for drawn in draws])
        assert [lift.baseline, lift.value] == pytest.approx(both(lift.metric, everyone))
        assert lift.interval == pytest.approx(np.percentile(changes, [2.5, 97.5]))


def test_resamples_are_seeded_draws_with_replacement():
    counts = np.array(list(resamples(500, 1)))
    assert counts.shape == (1000, 500) and (counts.sum(axis=1) == 500).all()
    assert (counts == 0).mean() == pytest.approx(1 / np.e, abs=0.005)
    assert (next(resamples(500, 1)) == counts[0]).all()
    assert (next(resamples(500, 2)) != counts[0]).any()
    assert resample_count(300_000) == 200


@pytest.mark.parametrize("target", [BINARY, NUMBER])
def test_verdicts_follow_the_direction_of_each_metric(target):
    rows = held_out(target, 1000)

    def verdicts(together, alone):
        return {
            lift.verdict
            for lift in compare(HeldOut(target, rows.y, rows.weights, together, alone), 0)
        }

    assert verdicts(rows.outputs, rows.baseline) == {"better"}
    assert verdicts(rows.baseline, rows.outputs) == {"worse"}
    assert verdicts(rows.baseline, rows.baseline) == {"unclear"}


@pytest.mark.parametrize("target", [BINARY, THREE_CLASSES, NUMBER])
def test_one_validation_row_gives_plots_and_no_verdict(target):
    rows = held_out(target, 1)
    assert {lift.verdict for lift in compare(rows, 0)} == {"too few rows"}
    assert quality_plots(rows)


def test_draws_that_lack_the_only_positive_row_are_left_out_of_the_auc():
    y = np.arange(50) == 49
    scores = np.linspace(0.1, 0.9, 50)[:, None]
    auc, *_ = compare(HeldOut(BINARY, y * 1.0, np.ones(50), scores, 1 - scores), 0)
    assert (auc.metric, auc.interval) == ("auc", pytest.approx((1, 1)))


def test_the_confusion_matrix_equals_scikit_learn_and_pools_rare_classes():
    rows = held_out(THREE_CLASSES, 300, weighted=True)
    chosen = rows.outputs.argmax(axis=1)
    options = {"sample_weight": rows.weights}
    expected = metrics.confusion_matrix(rows.y, chosen, normalize="true", **options)
    assert np.allclose(confusion(rows).fractions, expected)
    many = confusion(held_out(Target("y", "multiclass", tuple(map(str, range(40)))), 500))
    assert (len(many.classes), many.classes[-1], sum(many.rows)) == (12, "(29 others)", 500)


@pytest.mark.parametrize(
    ("run", "party", "phrases"),
    [
        ("trees", "", ["bank alone", "ROC curve", "KS", "Calibration", "Learning", "Tree 1 of 3"]),
        ("trees", "telco", [SECRET_COLUMN, "only its report shows"]),
        ("unvalidated", "", ["No rows were held out", "--validation-fraction", "Not measured"]),
        (
            "folds",
            "",
            ["Confusion matrix", "Gains", "Cross-validation folds", "2 folds are pooled"],
        ),
        ("deep", "", ["RMSE", "Residuals by prediction", "Deeper branches are folded"]),
        ("scorecard", "", ["bank alone", "Coefficients", "Scorecard points", "Information values"]),
        ("scorecard", "telco", [SECRET_CATEGORY, "Scorecard points"]),
        ("scorecard", "judge", ["Rounds of masked gradients", "learned from telco"]),
        ("fedavg", "", ["Validation rows", "Learning", "Coefficients", "from c0, c1 and c2"]),
        ("fedavg", "c1", ["Validation rows", "what c1 sent to server"]),
        ("client trees", "", ["No rows were held out", "Every party holds the whole tree"]),
        ("client trees", "c2", ["The tree"]),
    ],
)
def test_every_role_gets_a_self_contained_page(trained, run, party, phrases):
    path = write_report(trained(run) / party)
    assert path == trained(run) / party / "report.html"
    page = Page(path)
    for phrase in [*phrases, "Time and traffic", "Audit"]:
        assert phrase in page.text
    assert {tag for tag, _ in page.tags} <= set(OUR_TAGS.split())
    links = [
        v
        for _, attributes in page.tags
        for k, v in attributes.items()
        if k.endswith(("href", "src"))
    ]
    assert all(link.startswith("#") for link in links)
    assert not re.search(r"url\((?!#)|@import|\bnan\b", page.source)

    # Each party's names and values are in its own page and in no other.
    theirs = {"telco": [SECRET_COLUMN, SECRET_CATEGORY, r"\b98[67],?(999|000)\b"]}
    theirs[""] = ["alert", CHINESE, "违约", r"\$y\$"]
    for owner, markers in theirs.items():
        if party != owner and "clients" not in RUNS[run][2]:
            assert not re.search("|".join(markers), page.text)
            assert not re.search("|".join(markers[:2]), page.source)


@pytest.mark.parametrize("run", ["trees", "scorecard", "deep", "folds", "fedavg"])
def test_names_stay_text(trained, run):
    page = Page(write_report(trained(run)))
    assert all(name in page.text for name in (SCRIPT, CHINESE, LABEL))
    assert not re.search("<script|<b>违约|<i>\\$", page.source)
    expected = {"trees": [f"“{NO}”", f"“{YES}”"], "deep": [f"Actual {LABEL}"]}
    assert set(expected.get(run, [])) <= set(page.in_plots)


def test_a_run_in_one_process_has_no_costs_to_show(tmp_path):
    frame = customers()
    clients = [(frame[["a", "c"]][i::3].to_numpy(), frame.y[i::3].to_numpy()) for i in range(3)]
    vfl.FedProx(model="mlp", rounds=2).fit(clients=clients, out=tmp_path, verbose=False)
    text = Page(write_report(tmp_path)).text
    assert "Learning curves" in text and "The log holds no message" in text
    assert "Training time" not in text and "Time and traffic" not in text


def test_the_page_needs_one_folder_and_repeats_exactly(trained, bank):
    assert write_report(bank.path).read_bytes() == write_report(trained("trees")).read_bytes()


def test_the_headline_is_the_auc_of_the_validation_rows(bank):
    rows = bank.summary().validation
    alone, joint = (metrics.roc_auc_score(rows.labels, o) for o in (rows.alone, rows.outputs))
    expected = f"AUC goes from {alone:.3f} to {joint:.3f} on {len(rows.labels)} rows"
    assert expected in Page(write_report(bank.path)).text


def test_the_page_states_the_table_the_settings_and_the_ranking(trained):
    text = Page(write_report(trained("trees"))).text
    digest = RunFolder(trained("trees") / "bank").manifest().fingerprint
    assert f"training DataFrame 300 {digest} rows" in text
    assert RunFolder(trained("trees") / "telco").manifest().fingerprint not in text
    assert all(setting in text for setting in ("depth 3", f"positive_label {YES}", "id id"))
    assert all(name in text for name in ("AUC-PR", "Gini", "Precision and recall", "Gains", "Lift"))


def test_a_partner_can_look_up_its_pseudonyms(trained):
    run = trained("trees")
    root = RunFolder(run / "bank").share().forest.trees[0].nodes[0]
    assert RunFolder(run / "telco").share().rules[root.record].column == SECRET_COLUMN
    assert "telco its column 2" in Page(write_report(run)).text
    assert f"{SECRET_COLUMN} column 2" in Page(write_report(run / "telco")).text


@pytest.mark.parametrize("run", RUNS)
def test_phases_add_up_to_the_log_and_hold_nearly_all_of_it(trained, run):
    for path in trained(run).glob("*/"):
        folder = RunFolder(path)
        *named, rest = all_phases = phases(folder, folder.manifest(), folder.summary())
        for direction in ("sent", "received"):
            logged = sum(flow.bytes for flow in audit(folder) if flow.direction == direction)
            assert sum(getattr(phase, direction) for phase in all_phases) == logged
        assert sum(phase.seconds for phase in all_phases) == pytest.approx(
            folder.summary().wall_seconds
        )
        # The rest is the greeting and the commit, a kilobyte or two for each peer.
        assert named and rest.sent + rest.received < 2500 * (len(folder.manifest().roles) - 1)


def test_later_traffic_is_audited_but_is_no_cost_of_training(bank):
    before = phases(bank, bank.manifest(), bank.summary())
    for task, kind in (("predict", "Directions"), ("train", "Hello"), ("train", "Gradients")):
        log = AuditLog(bank.audit_path, task)
        log.observe("received", "telco", kind, 10**6)
        log.close()
    assert phases(bank, bank.manifest(), bank.summary()) == before
    assert "Prediction: what bank learned from telco" in Page(write_report(bank.path)).text


def full_tree(depth, party=None):
    splits = 2**depth - 1
    nodes = [Node([0.0], 1.0, 2 * i + 1, party=party if i % 2 else None) for i in range(splits)]
    return Tree(nodes + [Node([0.5], 1.0) for _ in range(splits + 1)])


def test_a_deep_tree_is_folded_without_losing_a_split():
    forest = Forest([0.0], [full_tree(1), full_tree(12, "telco")], [Rule("a", False, 1.0)])
    drawing = TreeDrawing(forest, BINARY, {"a": "number"}, "bank", lone=False)
    assert (drawing.number, drawing.rows, len(drawing.boxes)) == (2, 32, 63)
    shown = sum(box.party == "telco" for box in drawing.boxes)
    assert shown + sum(dict(box.owners).get("telco", 0) for box in drawing.boxes) == 2047


@pytest.mark.parametrize(
    ("rule", "kind", "words"),
    [
        (Rule("a", False, 40700.0), "number", "< 40,700"),
        (Rule("a", True, float(np.float32(0.1))), "number", "< 0.1 or missing"),
        (Rule("a", False, 1e39), "number", "is not missing"),
        (Rule("a", True, -1e39), "number", "is missing"),
        (Rule("a", False, 30.5), "date", "before 1970-02-01"),
        (Rule("a", False, None, ("x", "y")), "category", "in {x, y}"),
        (Rule("a", True, None, ("x",)), "category", "not in {x}"),
    ],
)
def test_a_split_says_which_rows_take_the_upper_branch(rule, kind, words):
    tree = Tree([Node([0.0], 2.0, left=1), Node([-1.0], 1.0), Node([1.0], 1.0)])
    drawing = TreeDrawing(Forest([0.0], [tree], [rule]), BINARY, {"a": kind}, "bank", lone=True)
    assert [
        (box.row, box.title, box.detail) for box in sorted(drawing.boxes, key=lambda b: b.row)
    ] == [
        (0, "26.9%", ""),
        (0.5, "a", words),
        (1, "73.1%", ""),
    ]


def test_the_page_stays_small_for_a_large_model(bank):
    summary = bank.summary()
    manifest = bank.manifest()
    share = bank.share()
    random = np.random.default_rng(0)
    summary.importance = {f"column {i}": random.random() for i in range(5000)}
    summary.history = [{k: random.random() for k in summary.history[0]} for _ in range(1000)]
    summary.tables = {"coefficients": [{"column": n, "value": 0.5} for n in summary.importance]}
    share.forest.trees *= 334
    bank.begin(manifest)
    bank.stage(manifest, share, summary)
    bank.commit()
    page = Page(write_report(bank.path))
    for phrase in ("4,980 other columns", "4,850 more rows", "column 4999", "of 1,002"):
        assert phrase in page.text
    assert len(page.source) < 300_000


def test_validation_rows_without_weight_give_no_comparison(bank):
    summary = bank.summary()
    summary.validation.weights = [0.0] * len(summary.validation.labels)
    write_stored(bank.path / "summary.json", summary)
    assert "--validation-fraction" in Page(write_report(bank.path)).text


def test_only_a_report_is_written_over(bank, tmp_path):
    (tmp_path / "table.html").write_text("id,y\n1,0\n")
    (tmp_path / "link.html").symlink_to(bank.path / "share.json")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    refused = dict.fromkeys(bank.own_files(), r"must end in \.html")
    refused |= dict.fromkeys([tmp_path / "table.html", tmp_path / "link.html"], "is not a report")
    refused |= {tmp_path: "is a folder", tmp_path / "no" / "page.html": "there is no folder"}
    for out, cause in refused.items():
        with pytest.raises(InputError, match=cause):
            write_report(bank.path, out)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def test_the_command(trained, tmp_path):
    done = run_vfl("report", trained("trees"), "--out", "page.html", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "wrote page.html\n")
    assert "Glyph" not in done.stderr
    assert CHINESE in Page(tmp_path / "page.html").text
    failed = run_vfl("report", "nowhere", cwd=tmp_path)
    assert (failed.returncode, failed.stderr) == (1, "error: nowhere holds no trained model\n")
