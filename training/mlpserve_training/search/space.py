"""The `[search]` section of a recipe, and the candidates that it stands for."""

import math
import random
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, zip_longest
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, field_validator, model_validator

from mlpserve.base.frozen import Frozen
from mlpserve.errors import InvalidInput
from mlpserve_training.recipe.sections import MAX_LAYERS, MAX_UNITS, Activation, Layer, Network

MAX_CANDIDATES = 10_000

Score = Literal["rmse", "mae"]
Width = Annotated[int, Field(ge=1, le=MAX_UNITS)]
Depth = Annotated[int, Field(ge=0, le=MAX_LAYERS)]
Shape = Annotated[tuple[Width, ...], Field(max_length=MAX_LAYERS)]

DEFAULT_WIDTHS = (16, 32, 64, 128)
DEFAULT_DEPTHS = (1, 2, 3)
DEFAULT_ACTIVATIONS: tuple[Activation, ...] = ("relu", "tanh", "swish")
DEFAULT_RATES = (0.001, 0.003, 0.01)


class Choices(Frozen):
    """What to try in one hidden layer. Layers are varied independently of one another."""

    widths: tuple[Width, ...] | None = Field(None, min_length=1, description="Its widths.")
    activations: tuple[Activation, ...] | None = Field(
        None, min_length=1, description="Its activations."
    )


class Span(Frozen):
    """Rates that are evenly spaced on a log scale."""

    between: tuple[PositiveFloat, PositiveFloat] = Field(description="The first and the last.")
    count: int = Field(ge=2, le=MAX_CANDIDATES, description="How many.")


class Space(Frozen):
    """The candidates of `mlpserve search`: every combination, or a random sample of them."""

    depths: tuple[Depth, ...] | None = Field(
        None, min_length=1, description="Numbers of hidden layers; 0 is the perceptron."
    )
    widths: tuple[Width, ...] | None = Field(
        None, min_length=1, description="Widths, each shared by all of a candidate's layers."
    )
    activations: tuple[Activation, ...] | None = Field(
        None, min_length=1, description="Activations, each shared by all of a candidate's layers."
    )
    layers: tuple[Choices, ...] = Field(
        (), max_length=MAX_LAYERS, description="Choices for each layer, in place of shared ones."
    )
    shapes: tuple[Shape, ...] = Field((), description="Further lists of widths, beside the grid's.")
    rates: tuple[PositiveFloat, ...] | None = Field(
        None,
        min_length=1,
        description="Learning rates: a list, or `{ between = [A, B], count = N }`.",
    )
    samples: int | None = Field(
        None, ge=1, le=MAX_CANDIDATES, description="Try only this many, drawn with the seed."
    )
    rank_by: Score | None = Field(
        None, description="The validation score; by default `mae` if that is the loss, else `rmse`."
    )

    @field_validator("rates", mode="before")
    @classmethod
    def _expand_span(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        span = Span.model_validate(given)
        return [float(f"{rate:.3g}") for rate in np.geomspace(*span.between, span.count)]

    @model_validator(mode="after")
    def _every_layer_is_used(self) -> Self:
        deepest = max([*self.depths, *map(len, self.shapes)]) if self.depths else MAX_LAYERS
        if len(self.layers) > deepest:
            raise ValueError(f"it has {len(self.layers)} layers, but no depth is above {deepest}")
        return self


@dataclass(frozen=True)
class Candidate:
    widths: tuple[int, ...]
    activations: tuple[Activation, ...]
    rate: float

    def network(self, base: Network) -> Network:
        """Take dropout and initialisers from the matching layer of `base`, or from its last."""
        layers = []
        for at, units in enumerate(self.widths):
            layer = _item_or_last(base.layers or [Layer(units=1)], at)
            changes = {"units": units, "activation": self.activations[at]}
            layers.append(layer.model_copy(update=changes))
        return Network(layers=tuple(layers), output=base.output)

    @property
    def layers(self) -> str:
        pairs = zip(self.widths, self.activations, strict=True)
        return ", ".join(f"{units} {name}" for units, name in pairs) or "no hidden layer"

    def __str__(self) -> str:
        return f"{self.layers}, at rate {self.rate:g}"


def candidates(
    space: Space, base: Network | None, rate: float | None, seed: int
) -> list[Candidate]:
    """List the candidates. What `space` omits comes from `base` and `rate`, or the defaults."""
    own = base.layers if base else ()
    rates = space.rates or (DEFAULT_RATES if rate is None else (rate,))
    depths = space.depths or (DEFAULT_DEPTHS if base is None else (len(own),))
    if space.layers and not space.depths:
        depths = (max(len(space.layers), len(own)),)

    def vary(key: str, depth: int, kept: Sequence[Any], default: Sequence[Any]) -> _Combinations:
        lists = [getattr(layer, key) for layer in space.layers[:depth]]
        lists += [None] * (depth - len(lists))
        shared = getattr(space, key)
        if kept and not shared:
            lists = [choices or (_item_or_last(kept, at),) for at, choices in enumerate(lists)]
        return _Combinations(lists, shared or default)

    widths = [vary("widths", d, [x.units for x in own], DEFAULT_WIDTHS) for d in _distinct(depths)]
    widths += [
        _Combinations([(units,) for units in shape], ()) for shape in _distinct(space.shapes)
    ]
    names = [layer.activation for layer in own]
    grids = [
        _Grid(each, vary("activations", each.depth, names, DEFAULT_ACTIVATIONS), _distinct(rates))
        for each in widths
    ]
    if space.samples:
        return _sample(grids, space.samples, seed)
    if (total := sum(grid.size for grid in grids)) > MAX_CANDIDATES:
        raise InvalidInput(
            f"the search has {total:,} candidates, and the limit is {MAX_CANDIDATES:,}; "
            "--samples N tries N of them at random"
        )
    return _distinct([grid.get(index) for grid in grids for index in range(grid.size)])


class _Combinations:
    """The combinations of one setting across layers. Layers with no list share one value."""

    def __init__(self, own: Sequence[Sequence[Any] | None], shared: Sequence[Any]) -> None:
        self.depth = len(own)
        self._own = [choices and _distinct(choices) for choices in own]
        self._shared = _distinct(shared) if None in own else [None]
        self.size = len(self._shared) * math.prod(len(each) for each in self._own if each)

    def get(self, index: int) -> tuple[Any, ...]:
        shared, values = self._shared[index * len(self._shared) // self.size], []
        for choices in reversed(self._own):
            index, at = divmod(index, len(choices or [shared]))
            values.append((choices or [shared])[at])
        return tuple(reversed(values))


@dataclass(frozen=True)
class _Grid:
    """Candidates of one depth, numbered so that a huge grid can be sampled without listing it."""

    widths: _Combinations
    activations: _Combinations
    rates: Sequence[float]

    @property
    def size(self) -> int:
        return self.widths.size * self.activations.size * len(self.rates)

    def get(self, index: int) -> Candidate:
        index, rate = divmod(index, len(self.rates))
        widths, activations = divmod(index, self.activations.size)
        return Candidate(
            self.widths.get(widths), self.activations.get(activations), self.rates[rate]
        )


def _sample(grids: Sequence[_Grid], count: int, seed: int) -> list[Candidate]:
    """Sample each depth in turn. A uniform sample would nearly always pick the deepest."""
    generator = random.Random(seed)
    by_depth: dict[int, list[_Grid]] = {}
    for grid in grids:
        by_depth.setdefault(grid.widths.depth, []).append(grid)
    streams = [_shuffled(alike, generator) for alike in by_depth.values()]
    drawn: dict[Candidate, None] = {}
    for candidate in filter(None, chain.from_iterable(zip_longest(*streams))):
        drawn[candidate] = None
        if len(drawn) == count:
            break
    return sorted(drawn, key=lambda c: (len(c.widths), c.widths, c.activations, c.rate))


def _shuffled(grids: Sequence[_Grid], generator: random.Random) -> Iterator[Candidate]:
    starts = [0, *accumulate(grid.size for grid in grids)]
    seen: set[int] = set()
    while len(seen) < starts[-1]:
        if (index := generator.randrange(starts[-1])) not in seen:
            seen.add(index)
            at = bisect_right(starts, index) - 1
            yield grids[at].get(index - starts[at])


def _item_or_last(values: Sequence[Any], index: int) -> Any:
    return values[min(index, len(values) - 1)]


def _distinct(values: Sequence[Any]) -> list[Any]:
    return [*dict.fromkeys(values)]
