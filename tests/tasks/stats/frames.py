"""Frames with known differences, and the reference answers."""

import json

import numpy as np
import polars as pl

from tests.support import shared


def paired(differences, clusters=None):
    count = len(differences)
    columns = {"item": [*range(count)] * 2, "cluster": list(range(count) if clusters is None else clusters) * 2}
    return pl.DataFrame(
        columns | {"arm": ["t"] * count + ["c"] * count, "score": [*map(float, differences), *[0.0] * count]}
    )


def right_or_wrong(b, c, n, clusters=None, right=None):
    """b items are right in the treatment alone, c in the control alone, and `right` (or half the rest) in both."""
    both = (n - b - c) // 2 if right is None else right
    rest = [1.0] * both + [0.0] * (n - b - c - both)
    scores = [1.0] * b + [0.0] * c + rest + [0.0] * b + [1.0] * c + rest
    return paired([0] * n, clusters).with_columns(score=np.array(scores))


def table(scores, arms):
    """From a matrix with a row for each item and a column for each call."""
    items, calls = np.shape(scores)
    columns = {"item": np.repeat(range(items), calls), "arm": list(arms) * items}
    return pl.DataFrame(columns | {"score": np.ravel(scores).astype(float)})


def cases(name):
    return json.loads(shared("methods-cases.json").read_text())[name]
