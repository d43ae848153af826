"""Scoring a file, or a folder of them, into one output file."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from mlpserve.bundles.bundle import Bundle
from mlpserve.errors import InvalidInput, MlpserveError, quote
from mlpserve.explanations.explainer import Explainer
from mlpserve.features.encoded import Matrix
from mlpserve.inference.predictor import Predictor
from mlpserve.scoring import pipeline
from mlpserve.scoring.scorer import Inputs, Scored, ScoringSummary, load_for_files, score, unbroken
from mlpserve.tables import ReadOptions, Table
from mlpserve.tables.detect.layout import column_names
from mlpserve.tables.output import Chunk, Format, writing
from mlpserve.tables.source import Piece

ERROR = "error"


class NeedsErrorColumn(MlpserveError):
    """A row that seems to be no data has an error, and the output has no column for it."""


@dataclass(frozen=True)
class _Carried(Bundle):
    """A bundle that brings its graph along, so that a worker needs no shared folder."""

    content: bytes

    def graph(self) -> bytes:
        return self.content


@dataclass(frozen=True)
class ScoringTask:
    """Turns a piece of a table into a piece of the output. It can be pickled until it has run."""

    bundle: Bundle
    device: str
    inputs: Inputs
    format: Format
    keep_going: bool
    explain: bool = False

    @classmethod
    def of(
        cls,
        bundle: Bundle,
        device: str,
        inputs: Inputs,
        first: Table,
        output: Path | None,
        keep_going: bool,
        explain: bool,
        with_errors: bool,
    ) -> tuple[Self, list[str]]:
        """For tables like `first`. Also returns a note of each output that had to be renamed."""
        numbers = [*bundle.manifest.outputs]
        if explain:
            numbers += ["baseline", *(f"contribution_{name}" for name in inputs.schema.names)]
        outputs, notes = _output_names(first, [*numbers, *[ERROR] * with_errors])
        kinds = [pl.Float64()] * len(numbers) + [pl.String()] * with_errors
        form = Format.of(output, first, dict(zip(outputs, kinds, strict=True)))
        carried = _Carried(**vars(bundle), content=bundle.graph())
        return cls(carried, device, inputs, form, keep_going, explain), notes

    @cached_property
    def predictor(self) -> Predictor:
        return load_for_files(self.bundle, self.device)

    def __getstate__(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if key != "predictor"}

    def __call__(self, piece: Piece) -> tuple[Chunk, ScoringSummary]:
        table, tally = self.inputs.named(piece.read()), ScoringSummary()
        if table.options.damaged == "missing" and not self.keep_going:
            table = unbroken(table, tally)
        scored = score(table, self.inputs, self.predictor, self.keep_going)
        added = [pl.Series(values, nan_to_null=True) for values in scored.values]
        if self.explain:
            added += [pl.Series(values, nan_to_null=True) for values in self._explained(scored)]
        if scored.errors and len(added) == len(self.format.added):
            raise NeedsErrorColumn("a row could not be scored")
        if len(added) < len(self.format.added):
            errors = pl.repeat(None, len(table), dtype=pl.String, eager=True)
            added.append(errors.scatter([*scored.errors], [*scored.errors.values()]))
        tally.add(scored.tally)
        return self.format.chunk(table, added), tally

    def _explained(self, scored: Scored) -> Matrix:
        """The baseline and then each feature's contribution, with NaN in a row that failed."""
        explainer, good = Explainer(self.predictor), ~np.isnan(scored.values[0])
        found = np.full((1 + scored.encoded.shape[1], len(good)), np.nan)
        found[0, good] = explainer.baseline
        found[1:, good] = explainer.contributions(scored.encoded[good], scored.values[0, good]).T
        return found


def predict_files(
    bundle: Bundle,
    source: Path,
    output: Path | None,
    options: ReadOptions,
    *,
    device: str = "auto",
    keep_going: bool = False,
    explain: bool = False,
    runner: pipeline.Runner | None = None,
    progress: pipeline.Progress = lambda share, rows: None,
) -> ScoringSummary:
    """Write the input's columns and then the outputs. With no `output`, CSV goes to stdout."""
    inputs = Inputs.of(bundle, options)
    sources, notes = inputs.open(source)
    _protect([Path(one.label) for one in sources], output, bundle)

    def write_all(with_errors: bool) -> ScoringSummary:
        pieces = pipeline.Pieces(sources, inputs)
        task, renamed = ScoringTask.of(
            bundle, device, inputs, pieces.first(), output, keep_going, explain, with_errors
        )
        total = ScoringSummary(notes=[*notes, *renamed])
        if runner is None:
            _ = task.predictor  # loaded once, before the threads share it
        with writing(output, task.format) as write:
            for (chunk, tally), share in pieces.results(task, runner or pipeline.on_threads):
                write(chunk)
                total.add(tally)
                progress(share, total.rows)
            if not total.rows:
                raise InvalidInput(f"{source} has no rows of data")
        return total

    try:
        return write_all(keep_going)
    except NeedsErrorColumn:
        return write_all(with_errors=True)


def _protect(files: Sequence[Path], output: Path | None, bundle: Bundle) -> None:
    if output is None:
        return
    if output.exists() and any(file.exists() and output.samefile(file) for file in files):
        raise InvalidInput(f"{output} is also an input; write the predictions to another file")
    if output.resolve().is_relative_to(bundle.path.resolve()):
        raise InvalidInput(f"{output} is inside the bundle, which never changes")


def _output_names(table: Table, wanted: list[str]) -> tuple[list[str], list[str]]:
    """An input's own column is never overwritten: an output of the same name gets a suffix."""
    names = column_names([*table.names, *wanted], limit=None)[len(table.names) :]
    return names, [
        f"The table has its own column {quote(old)}, so the new one is {quote(new)}."
        for old, new in zip(wanted, names, strict=True)
        if old != new
    ]
