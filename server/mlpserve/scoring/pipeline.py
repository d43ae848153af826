"""Taking the pieces of tables through a function in parallel, in order and in bounded memory."""

from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import chain
from typing import Protocol, TypeVar

from mlpserve.base.cores import usable_cores
from mlpserve.errors import MlpserveError
from mlpserve.scoring.scorer import Inputs
from mlpserve.tables import Source, Table
from mlpserve.tables.formats.delimited import TextPiece
from mlpserve.tables.source import Piece
from mlpserve.tables.spellings import Spellings, merged, shown
from mlpserve.tables.values.ambiguity import Ambiguous

Item = TypeVar("Item")
Result = TypeVar("Result")
Outcomes = Generator[tuple[Item, Result | MlpserveError]]
Progress = Callable[[float, int], None]  # the share that is done, and the rows so far


class Runner(Protocol):
    """Applies a function to each item, in order. An error is its item's outcome, not raised."""

    def __call__(
        self, function: Callable[[Item], Result], items: Iterable[Item], /
    ) -> Outcomes[Item, Result]: ...


def attempt(function: Callable[[Item], Result], piece: Item) -> Result | MlpserveError:
    try:
        return function(piece)
    except MlpserveError as error:
        return error


def in_turn(function: Callable[[Item], Result], pieces: Iterable[Item]) -> Outcomes[Item, Result]:
    """The `Runner` within a task, which has one core."""
    return ((piece, attempt(function, piece)) for piece in pieces)


def on_threads(
    function: Callable[[Item], Result], pieces: Iterable[Item]
) -> Outcomes[Item, Result]:
    """The local `Runner`. Parsing, the model and writing all run without the GIL."""
    threads = usable_cores()
    running: deque[tuple[Item, Future[Result | MlpserveError]]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for piece in pieces:
            running.append((piece, pool.submit(attempt, function, piece)))
            if len(running) > threads:
                done, future = running.popleft()
                yield done, future.result()
        for done, future in running:
            yield done, future.result()
    finally:
        pool.shutdown(cancel_futures=True)


class Pieces:
    """The pieces of some files, for one pass."""

    def __init__(self, sources: Sequence[Source], inputs: Inputs) -> None:
        self._sources, self._inputs = sources, inputs
        self._origins: deque[tuple[Source, int]] = deque()
        self._pieces = self._cut()
        self._opening = [next(self._pieces)]

    def first(self) -> Table:
        return self._inputs.named(self._opening[0].read())

    def results(
        self,
        function: Callable[[Piece], Result],
        runner: Runner = on_threads,
        also: Collection[str] = (),
    ) -> Iterator[tuple[Result, float]]:
        """Each piece's result, with the share of all files that is then done.

        `also` names columns of numbers that `function` reads besides the features. However the
        runner schedules the pieces, the results are those of reading them one after another.
        """
        spelling = partial(_with_spellings, function)
        for piece, outcome in runner(spelling, chain([self._opening.pop()], self._pieces)):
            source, index = self._origins.popleft()
            used = piece.spellings if isinstance(outcome, MlpserveError) else outcome[1]
            if not source.spellings.items() <= used.items():  # it set out before they were known
                outcome = attempt(spelling, piece.knowing(source.spellings))
            others = source.pieces()
            # If it can be read in two ways, any other piece of its file may show which is meant.
            while isinstance(outcome, Ambiguous) and (other := next(others, None)):
                if learn(source, self._inputs, other, also):
                    outcome = attempt(spelling, piece.knowing(source.spellings))
            if isinstance(outcome, MlpserveError):
                raise outcome
            result, used = outcome
            source.spellings.update(merged(source.label, source.spellings, used))
            yield result, (index + piece.progress) / len(self._sources)

    def _cut(self) -> Iterator[Piece]:
        for index, source in enumerate(self._sources):
            for number, piece in enumerate(source.pieces()):
                # Most later pieces then set out with all that they need, and are read only once.
                if not number and isinstance(piece, TextPiece) and not piece.last:
                    learn(source, self._inputs, piece)
                self._origins.append((source, index))
                yield piece.knowing(source.spellings)


def learn(source: Source, inputs: Inputs, piece: Piece, also: Collection[str] = ()) -> bool:
    """Add what a piece shows to its file's spellings. Returns whether anything was new."""
    known, piece = len(source.spellings), piece.knowing(source.spellings)
    inputs.settle(piece.read(), also)
    source.spellings.update(shown(piece.spellings))
    return len(source.spellings) > known


def _with_spellings(function: Callable[[Piece], Result], piece: Piece) -> tuple[Result, Spellings]:
    piece = piece.knowing(piece.spellings)
    return function(piece), piece.spellings
