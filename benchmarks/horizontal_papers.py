"""Repeat the experiments of the FedAvg, FedProx and FedRobust papers in simulation.

    python benchmarks/horizontal_papers.py fedavg MNIST_FOLDER
    python benchmarks/horizontal_papers.py fedprox
    python benchmarks/horizontal_papers.py fedrobust MNIST_FOLDER

The folder holds MNIST's four gzipped IDX files.

Each figure is from one seeded run. FedRobust's accuracy still differs between machines, by up to
3.5 points.
"""

import argparse
import gzip
import logging
from pathlib import Path

import numpy as np

from vfl import partition, simulate


def mnist(folder, part):
    """Images of shape (rows, 28, 28) in [0, 1], and their digits. `part` is train or t10k."""

    def read(name, header):
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, -1, header)

    images = read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    return images / np.float32(255), read(f"{part}-labels-idx1-ubyte.gz", 8)


def fedavg(folder, seed):
    """784-200-200-10, 100 IID clients, 10 a round, batches of 10, with secure aggregation."""
    clients = partition(*mnist(folder, "train"), 100, seed=seed)
    for epochs, rounds, paper in ((1, 130, 92), (10, 50, 34)):
        run = simulate(
            "fedavg",
            clients,
            test=mnist(folder, "t10k"),
            model="mlp",
            hidden=(200, 200),
            scaling="none",
            client_fraction=0.1,
            batch_size=10,
            learning_rate=0.1,
            local_epochs=epochs,
            rounds=rounds,
            seed=seed,
        )
        accuracy = [metrics["test_accuracy"] for metrics in run.history]
        first = next((n for n, value in enumerate(accuracy, 1) if value >= 0.97), "never")
        print(
            f"{epochs} local epochs: 97% in round {first} (the paper: {paper}); "
            f"{accuracy[-1]:.2%} after {rounds}",
            flush=True,
        )


def synthetic(alpha, beta, rng):
    """Li et al.'s 30 clients: each has its own 10-class softmax model and mean of 60 inputs."""
    clients = []
    for rows in rng.lognormal(4, 2, 30).astype(int) + 50:
        model_mean = rng.normal(0, alpha)
        input_mean = rng.normal(0, beta)
        matrix = rng.normal(model_mean, 1, (60, 10))
        bias = rng.normal(model_mean, 1, 10)
        x = rng.normal(rng.normal(input_mean, 1, 60), np.arange(1, 61) ** -0.6, (rows, 60))
        clients.append((x, (x @ matrix + bias).argmax(axis=1)))
    return clients


def fedprox(seed):
    """synthetic(1,1), 10 clients a round of which 9 straggle, 20 local epochs, 200 rounds."""
    logging.getLogger("vfl").setLevel(logging.ERROR)  # each straggler would be named
    clients = synthetic(1, 1, np.random.default_rng(seed))
    pooled = tuple(np.concatenate(part) for part in zip(*clients, strict=True))
    print(f"{len(pooled[1]):,} rows. Loss on all of them, over the last 100 rounds:")
    for algorithm, own in (("fedavg", {}), ("fedprox", {"mu": 0}), ("fedprox", {"mu": 1})):
        run = simulate(
            algorithm,
            clients,
            test=pooled,
            objective="multiclass",
            stragglers=0.9,
            insecure_plain_sums=True,  # FedAvg keeps one client a round, and a sum needs two
            scaling="none",
            client_fraction=1 / 3,
            batch_size=10,
            learning_rate=0.01,
            local_epochs=20,
            rounds=200,
            seed=seed,
            **own,
        )
        loss = np.array([metrics["test_logloss"] for metrics in run.history[100:]])
        print(
            f"{algorithm} {own}: last {loss[-1]:.3f}, mean {loss.mean():.3f}, "
            f"mean change a round {np.abs(np.diff(loss)).mean():.3f}",
            flush=True,
        )


def fedrobust(folder, seed):
    """14x14 pixels, 100 hidden units, 10 IID clients, 5 local steps, with secure aggregation."""
    train, test = (
        (x.reshape(-1, 14, 2, 14, 2).mean(axis=(2, 4)), y)
        for x, y in (mnist(folder, "train"), mnist(folder, "t10k"))
    )
    print(f"{'test accuracy':20}" + "".join(f"{h:>8}" for h in ("clean", "affine", "FGSM", "PGD")))
    for name, algorithm, own in (
        ("FedAvg", "fedavg", {}),
        ("FedRobust", "fedrobust", {"shift_penalty": 0.5}),
        ("FGSM training", "fedavg", {"adversarial": "fgsm"}),
        ("PGD training", "fedavg", {"adversarial": "pgd"}),
    ):
        last = simulate(
            algorithm,
            partition(*train, 10, seed=seed),
            test=test,
            objective="multiclass",
            model="mlp",
            hidden=(100,),
            scaling="none",
            batch_size=64,
            learning_rate=0.1,
            local_steps=5,
            rounds=200,
            evaluate_attacks=True,
            epsilon=0.1,
            max_matrix_shift=0.2,
            max_offset_shift=0.5,
            seed=seed,
            **own,
        ).history[-1]
        values = (last[f"test_{part}accuracy"] for part in ("", "affine_", "fgsm_", "pgd_"))
        print(f"{name:20}" + "".join(f"{value:8.1%}" for value in values), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    papers = parser.add_subparsers(required=True)
    for experiment in (fedavg, fedprox, fedrobust):
        paper = papers.add_parser(experiment.__name__, help=experiment.__doc__)
        paper.set_defaults(experiment=experiment)
        if experiment is not fedprox:
            paper.add_argument("folder", type=Path)
    arguments = vars(parser.parse_args())
    arguments.pop("experiment")(**arguments)
