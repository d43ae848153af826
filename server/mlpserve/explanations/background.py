"""Synthetic background rows that stand for the training table, without using any of its rows."""

import numpy as np

from mlpserve.bundles.manifest import Manifest
from mlpserve.bundles.profile import Histogram
from mlpserve.features.encoded import Matrix
from mlpserve.features.kinds import Feature

_LAST_SHARE = 1 - 1e-9


def background_rows(manifest: Manifest, count: int) -> Matrix:
    """Return an encoded Latin hypercube sample. Each column follows its histogram independently."""
    histograms = manifest.profile.features if manifest.profile else {}
    random, columns = np.random.default_rng(0), []
    for feature in manifest.model_schema.features:
        if histogram := histograms.get(feature.name):
            running = np.cumsum(histogram.counts)
            bins = np.searchsorted(running, (np.arange(count) + 0.5) / count * running[-1])
            values = _bin_values(feature, histogram)[bins]
        else:  # Evenly spaced times would all fall on a few hours of the day.
            shares = (np.arange(count) + random.random(count)) / count
            values = np.array([feature.encode(feature.example(share)) for share in shares.tolist()])
        columns.append(random.permutation(values))
    return np.column_stack(columns)


def _bin_values(feature: Feature, histogram: Histogram) -> Matrix:
    """Return an encoded value for each bin: its midpoint, or NaN for the bin of missing values."""
    low, high = (feature.encode(feature.example(share)) for share in (0, _LAST_SHARE))
    edges = np.array(histogram.edges)
    if not len(edges):
        return np.array([low, np.nan])
    # An outer bin is taken to be as wide as its neighbour, so that one outlier does not stretch it.
    widths = np.diff(edges) if len(edges) > 1 else np.array([np.inf])
    first = edges[0] - min(widths[0] / 2, edges[0] - low if low < edges[0] else 0.5)
    last = edges[-1] + min(widths[-1] / 2, high - edges[-1] if high > edges[-1] else np.inf)
    last = last if np.isfinite(last) else edges[-1] + 0.5
    values = [first, *(edges[1:] + edges[:-1]) / 2, last]
    return np.array([*map(feature.nearest_valid, values), np.nan])
