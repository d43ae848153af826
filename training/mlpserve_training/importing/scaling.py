"""The scaling that was done outside a model, as a JSON file of means and scales."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, ValidationError

from mlpserve.base.frozen import Frozen
from mlpserve.errors import InvalidInput, nearest, quote
from mlpserve.features.encoded import Matrix

_Finite = Annotated[float, Field(allow_inf_nan=False)]
_Numbers = _Finite | list[_Finite] | dict[str, _Finite]


class _Scaler(Frozen):
    mean: _Numbers = 0.0
    scale: _Numbers = 1.0


class _File(Frozen):
    features: _Scaler = _Scaler()
    target: _Scaler = _Scaler()


@dataclass(frozen=True)
class Scaling:
    """The model takes `(feature - mean) / scale`, and gives its target in the same way."""

    means: Matrix
    scales: Matrix
    target: tuple[float, float] = (0.0, 1.0)

    @property
    def of_features(self) -> bool:
        return bool(self.means.any() or (self.scales != 1).any())

    @property
    def of_target(self) -> bool:
        return self.target != (0, 1)


def read_scaling(path: Path | None, names: Sequence[str], floats: Collection[int]) -> Scaling:
    """`floats` are the places of the features that the model takes as floats. Only those scale."""
    means, scales = np.zeros(len(names)), np.ones(len(names))
    if path is None:
        return Scaling(means, scales)
    given, scalable = _parse(path), [names[place] for place in floats]
    means[[*floats]] = _each(given.features.mean, scalable, 0, f"{path}, features.mean")
    scales[[*floats]] = _each(given.features.scale, scalable, 1, f"{path}, features.scale")
    (mean,) = _each(given.target.mean, ["target"], 0, f"{path}, target.mean")
    (scale,) = _each(given.target.scale, ["target"], 1, f"{path}, target.scale")
    if not (scale and scales.all()):
        name = quote(names[int(np.abs(scales).argmin())]) if scale else "the target"
        raise InvalidInput(f"{path}: the scale of {name} is 0; a constant column takes 1")
    return Scaling(means, scales, (mean, scale))


def _parse(path: Path) -> _File:
    try:
        return _File.model_validate_json(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"][:2]))
        raise InvalidInput(
            f"{path}{place and ', '}{place}: a scaling is JSON with finite numbers, such as "
            '{"features": {"mean": [8, 1.2], "scale": [4, 0.1]}, "target": {"mean": 900, '
            '"scale": 350}}. A pickled scaler is never read, since it could run code.'
        ) from None


def _each(numbers: _Numbers, names: Sequence[str], default: float, place: str) -> list[float]:
    if isinstance(numbers, dict):
        if unknown := [name for name in numbers if name not in names]:
            hint = nearest(unknown[0], names)
            raise InvalidInput(f"{place}: {quote(unknown[0])} is not a feature of floats{hint}")
        return [numbers.get(name, default) for name in names]
    if not isinstance(numbers, list):
        return [numbers] * len(names)
    if len(numbers) != len(names):
        raise InvalidInput(f"{place}: it needs {len(names)} numbers, but has {len(numbers)}")
    return numbers
