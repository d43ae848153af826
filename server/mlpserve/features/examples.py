"""Made-up rows that a schema accepts without a warning. None comes from the training table."""

import random
from datetime import datetime, timedelta

from mlpserve.features.kinds import Category, Feature, Time
from mlpserve.features.schema import Schema

Example = dict[str, float | str | None]


def example_rows(schema: Schema, count: int, seed: int = 0) -> list[Example]:
    """Varied rows; the first is the middle of every range."""
    draw = random.Random(seed).random
    return [
        {feature.name: _value(feature, draw() if row else 0.5) for feature in schema.features}
        for row in range(count)
    ]


def _value(feature: Feature, share: float) -> float | str:
    if isinstance(feature, Category):
        return feature.levels[int(share * len(feature.levels))]
    if isinstance(feature, Time):
        return (datetime(2026, 1, 1) + timedelta(hours=int(share * 365 * 24))).isoformat()
    if feature.seen:
        low, high = feature.seen
    else:
        ceiling = 1.0 if feature.maximum is None else feature.maximum
        low = ceiling - 1 if feature.minimum is None else feature.minimum
        high = low + 1 if feature.maximum is None else feature.maximum
    value = low + share * (high - low)
    if high > low:  # four digits of the range are enough, and read better
        value = round(value, 3 - int(f"{high - low:e}".partition("e")[2]))
    return min(max(value, feature.limits[0]), feature.limits[1])
