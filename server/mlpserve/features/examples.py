"""Made-up rows that a schema accepts without a warning. None comes from the training table."""

import random

from mlpserve.features.schema import Schema

Example = dict[str, float | str | None]


def example_rows(schema: Schema, count: int, seed: int = 0) -> list[Example]:
    """Varied rows; the first is the middle of every range."""
    draw = random.Random(seed).random
    return [
        {feature.name: feature.example(draw() if row else 0.5) for feature in schema.features}
        for row in range(count)
    ]
