"""`vfl.partition`, which divides one table's rows among clients, for experiments."""

import math
from typing import Any, Literal

import numpy as np
import pandas as pd

from protocol.errors import InputError
from vfl.tables.foreign import as_pandas


def partition(
    x: Any,
    y: Any,
    clients: int,
    scheme: Literal["iid", "shards", "dirichlet", "affine"] = "iid",
    *,
    shards: int = 2,
    alpha: float = 0.5,
    shift: float = 0.5,
    seed: int = 0,
) -> list[Any]:
    """Deal rows out to clients: arrays as (x, y) pairs, or a DataFrame and its label's name.

    The schemes are:

    iid: Equal parts at random.
    shards: Each client gets `shards` runs of the rows sorted by label.
    dirichlet: Each class is divided in proportions that are drawn from Dirichlet(`alpha`).
    affine: As iid, and then each client's inputs become L x + d, where L - I and d are random and
        have the norm `shift`. It takes only arrays.
    """
    x = as_pandas(x)
    is_frame = isinstance(x, pd.DataFrame)
    if is_frame and not (isinstance(y, str) and y in x and scheme != "affine"):
        raise InputError("a DataFrame needs its label's name, and a scheme other than affine")
    labels = pd.factorize(x[y] if is_frame else np.ravel(y), sort=True, use_na_sentinel=False)[0]
    if len(labels) != len(x) or not 1 <= clients <= len(x):
        raise InputError(
            f"cannot deal {len(x)} rows with {len(labels)} labels to {clients} clients"
        )
    if shards < 1 or not alpha > 0 or not shift >= 0:
        raise InputError("shards and alpha must be above 0, and shift not below")
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(labels))
    if scheme in ("iid", "affine"):
        parts = np.array_split(order, clients)
    elif scheme == "shards":
        runs = np.array_split(order[np.argsort(labels[order], kind="stable")], clients * shards)
        choices = rng.permutation(len(runs)).reshape(clients, shards)
        parts = [np.concatenate([runs[i] for i in choice]) for choice in choices]
    elif scheme == "dirichlet":
        owners = np.empty(len(labels), np.intp)
        for label in range(labels.max() + 1):
            rows = np.flatnonzero(labels == label)
            owners[rows] = rng.choice(clients, len(rows), p=rng.dirichlet([alpha] * clients))
        parts = [np.flatnonzero(owners == client) for client in range(clients)]
    else:
        raise InputError(f"there is no scheme {scheme!r}: choose iid, shards, dirichlet or affine")
    if is_frame:
        return [x.iloc[rows] for rows in parts]
    x = np.asarray(x)
    y = np.asarray(y)
    if scheme == "affine":
        return [(_shifted(x[rows], shift, rng), y[rows]) for rows in parts]
    return [(x[rows], y[rows]) for rows in parts]


def _shifted(x: np.ndarray, norm: float, rng: np.random.Generator) -> np.ndarray:
    """Apply a random affine shift, whose matrix and offset each have the given norm."""
    size = math.prod(x.shape[1:])
    draws = (rng.normal(size=(size, size)), rng.normal(size=size))
    matrix, offset = (draw * norm / np.linalg.norm(draw) for draw in draws)
    flat = x.reshape(len(x), size)
    moved = flat + flat @ matrix.T + offset
    return moved.reshape(x.shape).astype(np.result_type(x, np.float32))
