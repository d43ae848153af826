"""A made-up row from the middle of the training profile, for a person to start from."""

import math

import numpy as np

from mlpserve.bundles.manifest import Manifest
from mlpserve.bundles.profile import Histogram
from mlpserve.features.examples import Example, example_rows
from mlpserve.features.kinds import Category, Number


def typical_row(manifest: Manifest) -> Example:
    """The commonest level of each category, and a round value near each number's median."""
    schema, profile = manifest.model_schema, manifest.profile
    row = example_rows(schema, 1)[0]
    for feature in schema.features:
        histogram = profile.features.get(feature.name) if profile else None
        if histogram and isinstance(feature, Category):
            row[feature.name] = feature.levels[int(np.argmax(histogram.counts[1:-1]))]
        elif histogram and isinstance(feature, Number) and feature.seen:
            least, most = feature.limits
            row[feature.name] = min(max(_near_median(histogram, feature.seen), least), most)
    return row


def _near_median(histogram: Histogram, seen: tuple[float, float]) -> float:
    """The roundest number in the median's bin, so that a column of whole numbers gets one."""
    running = np.cumsum(histogram.counts[:-1])
    at = int(np.searchsorted(running, running[-1] / 2))
    low, high = (seen[0], *histogram.edges, seen[1])[at : at + 2]
    if high <= low:
        return low
    coarsest = -math.floor(math.log10(high - low)) - 1
    rounded = (round((low + high) / 2, digits) for digits in range(coarsest, coarsest + 3))
    return next((value + 0.0 for value in rounded if low <= value <= high), low)
