"""The work that runs wherever the tasks do. Only names, columns and counts travel back."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from mlpserve.scoring import pipeline
from mlpserve.scoring.files import ScoringTask
from mlpserve.scoring.parts.places import Place
from mlpserve.scoring.parts.receipts import Receipt
from mlpserve.scoring.parts.splits import Split
from mlpserve.scoring.scorer import Inputs, ScoringSummary
from mlpserve.tables import Source, Table
from mlpserve.tables.output import writing
from mlpserve.tables.spellings import Spellings
from mlpserve.tables.values.ambiguity import Ambiguous


@dataclass(frozen=True)
class Part:
    name: str
    split: Split
    known: Spellings = field(default_factory=dict)  # from the other parts of its file


def columns_of(inputs: Inputs, split: Split) -> Table:
    """The table with no rows. Raises if it lacks a feature."""
    with split.opened(inputs) as source:
        table = pipeline.Pieces([source], inputs).first()
    inputs.features(table)
    places = table.places[:0].copy()
    return replace(table, frame=table.frame.clear(), places=places, broken={}, suspects={})


@dataclass(frozen=True)
class PartWriter:
    task: ScoringTask
    output: Place

    def __call__(self, part: Part) -> Receipt:
        inputs, split = self.task.inputs, part.split
        with self.output.creating(part.name) as path:
            with split.opened(inputs) as source:
                try:
                    summary = self._score(source, path, part.known)
                except Ambiguous:
                    if split.row_groups is None:
                        raise
                    known = self._settled(replace(split, row_groups=None))
                    summary = self._score(source, path, known | part.known)
            receipt = Receipt(path.stat().st_size, summary, (*source.spellings.items(),))
        receipt.write(self.output, part.name)
        return receipt

    def _score(self, source: Source, path: Path, known: Spellings) -> ScoringSummary:
        source.spellings.clear()
        source.spellings.update(known)
        task, total = self.task, ScoringSummary()
        with writing(path, task.format) as write:
            pieces = pipeline.Pieces([source], task.inputs)
            for (chunk, tally), _ in pieces.results(task, pipeline.in_turn):
                write(chunk)
                total.add(tally)
        return total

    def _settled(self, whole: Split) -> Spellings:
        """A date such as 03/04/20 can be read in two ways; other row groups may show which."""
        with whole.opened(self.task.inputs) as source:
            for piece in source.pieces():
                pipeline.learn(source, self.task.inputs, piece)
        return source.spellings
