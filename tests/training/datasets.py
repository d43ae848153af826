"""Datasets made straight from arrays, for the baselines and the report."""

import numpy as np

from mlpserve.features.kinds import Number
from mlpserve.features.schema import Schema
from mlpserve_training.data.dataset import Dataset, Decision, Part


def dataset_of(x, y, features=None, *, test=0.25, split="random", target="y", **fields):
    """The last `test` share of the rows is the test part."""
    features = features or [Number(name=f"x{index}") for index in range(x.shape[1])]
    whole, cut = Part(x, y, np.arange(len(y))), round(len(y) * (1 - test))
    return Dataset(
        schema=Schema(features=tuple(features), target=target),
        train=whole.take(np.arange(cut)),
        test=whole.take(np.arange(cut, len(y))),
        split=split,
        rows_read=len(y),
        decisions=tuple(Decision(f.name, f.kind, "as it was given", "") for f in features),
        **{"angles": {}, "notes": (), "cautions": ()} | fields,
    )
