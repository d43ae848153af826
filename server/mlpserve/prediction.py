"""What a model answers, whether it runs in this process or behind a server."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mlpserve.base.formatting import counted, figure
from mlpserve.errors import InputWarning, Remark

OUTPUTS = ("prediction", "lower", "upper")

_SHOWN = 5


@dataclass(slots=True, eq=False, repr=False)
class Prediction:
    """`values` is `[1, rows]`, or `[3, rows]` with intervals, in the order of `OUTPUTS`."""

    model_version: str
    values: NDArray[np.float64]
    warnings: Sequence[Remark] = ()

    def __repr__(self) -> str:
        count = self.values.shape[1]
        lines = [f"{counted(count, 'prediction')} from version {self.model_version}"]
        for value, *ends in self.values.T[:_SHOWN].tolist():
            interval = f" ({' to '.join(figure(end, 6) for end in ends)})" if ends else ""
            lines.append(figure(value, 6) + interval)
        lines += ["..."] * (count > _SHOWN) + [f"Warning: {w}" for w in self.warnings[:_SHOWN]]
        return "\n  ".join(lines + ["..."] * (len(self.warnings) > _SHOWN))

    @property
    def predictions(self) -> NDArray[np.float64]:
        return self.values[0, :]

    @property
    def lower(self) -> NDArray[np.float64] | None:
        return self.values[1, :] if len(self.values) > 1 else None

    @property
    def upper(self) -> NDArray[np.float64] | None:
        return self.values[2, :] if len(self.values) > 1 else None

    def plain(self) -> NDArray[np.float64]:
        """The predictions alone, for `predict` methods. Warnings become one `InputWarning`."""
        if self.warnings:
            shown = "; ".join(str(remark) for remark in self.warnings[:3])
            more = "; ..." if len(self.warnings) > 3 else ""
            warnings.warn(shown + more, InputWarning, stacklevel=3)
        return self.predictions
