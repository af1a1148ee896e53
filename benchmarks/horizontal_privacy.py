"""What differential privacy costs, and whether an attack stays within its bound.

    python benchmarks/horizontal_privacy.py adult ADULT_FOLDER [--plot FILE]
    python benchmarks/horizontal_privacy.py membership

The folder holds adult.data.gz and adult.test.gz (Becker and Kohavi, 1996; UCI).
"""

import argparse
import logging
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import vfl
from parties.evaluation import metrics

COLUMNS = (
    "age workclass fnlwgt education education-num marital-status occupation relationship race sex "
    "capital-gain capital-loss hours-per-week native-country y"
)
EPSILONS = (0.25, 0.5, 1, 3, 8)


def read_adult(path, skipped):
    names = COLUMNS.split()
    frame = pd.read_csv(path, names=names, skiprows=skipped, skipinitialspace=True, na_values="?")
    return frame.assign(y=frame.y.str.rstrip("."))


def adult(folder, runs, plot):
    """Logistic regression on five clients, with no category, class or scale declared."""
    train = read_adult(folder / "adult.data.gz", 0)
    test = read_adult(folder / "adult.test.gz", 1)
    clients = [train.iloc[i::5] for i in range(5)]
    y = (test.pop("y") == ">50K").to_numpy(int)

    def measure(epsilon):
        run = vfl.simulate(
            "fedavg",
            clients,
            label="y",
            positive_label=">50K",
            rounds=20,
            batch_size=256,
            dp_epsilon=epsilon,
        )
        scores = run.predict(test).probability.to_numpy()
        return metrics.auc(y, scores), metrics.accuracy(y, scores)

    exact = measure(None)
    print(f"no noise: AUC {exact[0]:.4f}, accuracy {exact[1]:.4f}")
    found = np.array([[measure(epsilon) for _ in range(runs)] for epsilon in EPSILONS])
    for epsilon, (auc, accuracy) in zip(EPSILONS, found.transpose(0, 2, 1), strict=True):
        print(
            f"epsilon {epsilon}: AUC {auc.mean():.4f} ({auc.min():.4f} to {auc.max():.4f}), "
            f"accuracy {accuracy.mean():.4f}"
        )
    if plot:
        draw(found, exact, plot)


def draw(found, exact, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 3), layout="constrained")
    for i, (axes, name) in enumerate(zip(figure.subplots(1, 2), ("AUC", "accuracy"), strict=True)):
        axes.axhline(exact[i], color="#9aa4b2", linestyle="--", label="no noise")
        axes.plot(EPSILONS, found[:, :, i].mean(axis=1), color="#1f6feb", label="mean of the runs")
        axes.plot(EPSILONS, found[:, :, i], ".", color="#1f6feb", alpha=0.5)
        axes.set(xscale="log", xlabel="epsilon", ylabel=f"test {name}")
        axes.set_xticks(EPSILONS, map(str, EPSILONS))
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=110)


def epsilon_shown_by_planted_records(dp_epsilon, records):
    """A lower bound on epsilon at 99% confidence, from one run (Steinke et al., 2023).

    Each record has a column of its own and a random label, and is trained on or not by the toss
    of a coin. The attack guesses the tosses of the records that the model fits best and worst.
    The steps are so small that every gradient stays at the clipping bound, which helps it most.
    """
    rng = np.random.default_rng(0)
    x, y = 100 * np.eye(records), rng.integers(2, size=records)
    member = rng.random(records) < 0.5
    run = vfl.simulate(
        "fedsgd",
        vfl.partition(x[member], y[member], 2),
        classes=(0, 1),
        scaling="none",
        optimizer="sgd",
        learning_rate=1e-3,
        rounds=5,
        dp_epsilon=dp_epsilon,
    )
    fit = np.argsort(np.where(y, 1, -1) * run.weights[:records])
    each = records // 4
    right = np.count_nonzero(~member[fit[:each]]) + np.count_nonzero(member[fit[-each:]])
    # Under epsilon, a guess is right with odds of exp(epsilon) at most. Delta is left out.
    chance = stats.beta.ppf(0.01, right, 2 * each - right + 1)
    print(f"dp_epsilon {dp_epsilon}: {right} of {2 * each} guesses are right")
    return max(np.log(chance / (1 - chance)), 0)


def membership():
    """Plant 2,000 records, and guess which were trained on."""
    for epsilon in (1, 3, None):
        print(f"  which shows an epsilon of {epsilon_shown_by_planted_records(epsilon, 2000):.2f}")


if __name__ == "__main__":
    logging.getLogger("vfl").setLevel(logging.ERROR)  # each rare category would be named
    parser = argparse.ArgumentParser(description=__doc__)
    experiments = parser.add_subparsers(required=True)
    costs = experiments.add_parser("adult", help=adult.__doc__)
    costs.add_argument("folder", type=Path)
    costs.add_argument("--runs", type=int, default=3)
    costs.add_argument("--plot", type=Path)
    costs.set_defaults(experiment=adult)
    experiments.add_parser("membership", help=membership.__doc__).set_defaults(
        experiment=membership
    )
    arguments = vars(parser.parse_args())
    arguments.pop("experiment")(**arguments)
