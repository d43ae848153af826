"""`mlpserve.evaluate`: the command's scores, for a file or a frame."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mlpserve.base.formatting import counted
from mlpserve.errors import InvalidInput, quote
from mlpserve.scoring import evaluation
from mlpserve.scoring.local import Model, load
from mlpserve.scoring.scores import in_brief
from mlpserve.tables import ReadOptions


@dataclass(frozen=True, repr=False)
class Evaluated:
    name: str
    version: str
    target: str
    rows: int  # that counted
    failed: int
    metrics: dict[str, float | None]  # rmse, mae, r2, mse and huber; None where undefined
    coverage: float | None  # the share of true values within the interval, if the model has one
    warnings: tuple[str, ...]

    def __repr__(self) -> str:
        lines = [
            f"{self.name}:{self.version}, {quote(self.target)}, {counted(self.rows, 'row')}",
            in_brief(self.metrics),
        ]
        if self.coverage is not None:
            lines.append(f"{self.coverage:.1%} of the true values lie within the interval")
        return "\n  ".join([*lines, *self.warnings])


def evaluate(
    model: Model | str | os.PathLike[str],
    table: Any,
    target: str | None = None,
    *,
    weight: str | None = None,
    models: str | os.PathLike[str] = "models",
    keep_going: bool = False,
    **reading: Any,
) -> Evaluated:
    """Score a model on `table`, a path or a pandas or polars frame that holds the true values.

    `model` is a loaded one, or what `mlpserve.load` takes. Rows with no target are left out, and
    with `keep_going` so are bad ones. Any other keyword is a reading option, such as `decimal=","`.
    """
    try:
        options = ReadOptions(**reading)
    except ValidationError as error:
        first = error.errors()[0]
        raise InvalidInput(f"the option {first['loc'][0]}: {first['msg']}") from None
    if not isinstance(model, Model | str | os.PathLike):
        raise InvalidInput(
            f"a model is a name, a path or a loaded model, not {type(model).__name__}; "
            "a fitted Regressor has its own as model_"
        )
    loaded = model if isinstance(model, Model) else load(model, models)
    source = Path(table).expanduser() if isinstance(table, str | os.PathLike) else table
    found = evaluation.evaluate(
        loaded._predictor, source, options, target, keep_going=keep_going, weight=weight
    )
    tally, warnings = found.tally, (*found.tally.notes, *found.tally.warnings)
    return Evaluated(
        loaded.name,
        loaded.version,
        found.target,
        tally.rows,
        tally.failed,
        found.scores,
        found.coverage,
        warnings,
    )
