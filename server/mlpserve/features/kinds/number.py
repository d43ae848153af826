"""A number."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from mlpserve.features.encoded import FLOAT32_MAX
from mlpserve.features.kinds.base import BaseFeature


class Number(BaseFeature):
    kind: Literal["number"] = "number"
    # The training range. None draws no warnings: an angle, or a model imported without a table.
    seen: tuple[float, float] | None = None
    # Declared limits, beyond which a value is refused.
    minimum: float | None = None
    maximum: float | None = None
    markers: tuple[float, ...] = ()  # that stood for missing in training, such as -200

    @property
    def limits(self) -> tuple[float, float]:
        return (
            -FLOAT32_MAX if self.minimum is None else self.minimum,
            FLOAT32_MAX if self.maximum is None else self.maximum,
        )


def in_any_width(markers: Sequence[float]) -> tuple[float, ...]:
    """Each marker, and what a float32 column or tensor makes of it."""
    narrowed = np.clip(markers, -FLOAT32_MAX, FLOAT32_MAX).astype(np.float32).tolist()
    return tuple({*markers, *narrowed})
