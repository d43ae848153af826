"""Deciding which parts are still to be written, and marking the output once all are whole."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path, PurePath

import orjson

import mlpserve
from mlpserve.base.formatting import counted
from mlpserve.bundles.bundle import MANIFEST, Bundle, checksum
from mlpserve.errors import InvalidInput, MlpserveError, Unavailable
from mlpserve.scoring import pipeline
from mlpserve.scoring.files import NeedsErrorColumn, ScoringTask
from mlpserve.scoring.parts.places import Place, place_at
from mlpserve.scoring.parts.receipts import MARKER, Receipt, is_ours, receipt_of
from mlpserve.scoring.parts.splits import Split, input_files
from mlpserve.scoring.parts.tasks import Part, PartWriter, columns_of
from mlpserve.scoring.pipeline import Item, Result
from mlpserve.scoring.scorer import Inputs, ScoringSummary
from mlpserve.tables import ReadOptions
from mlpserve.tables.output import format_suffix
from mlpserve.tables.spellings import merged, shown

_READERS = 16  # receipts are read side by side, since each is a round trip to a bucket


@dataclass(frozen=True)
class Written:
    summary: ScoringSummary
    parts: int
    skipped: int  # of those, how many an earlier run had finished


def predict_parts(
    bundle: Bundle,
    source: str,
    output: str,
    options: ReadOptions,
    *,
    part_bytes: int,
    device: str = "auto",
    keep_going: bool = False,
    explain: bool = False,
    runner: pipeline.Runner = pipeline.on_threads,
    progress: pipeline.Progress = lambda share, rows: None,
) -> Written:
    """As `predict_files`, but this process reads no table and writes no part."""
    inputs, place = Inputs.of(bundle, options), place_at(output)
    _protect(source, place, bundle)
    files, notes = input_files(source)
    splits = _divided(files, part_bytes, runner)
    (first,) = _results(runner, partial(columns_of, inputs), splits[:1])
    suffix = format_suffix(PurePath(output).name) or (".parquet" if files[0].is_parquet else ".csv")

    def job(with_errors: bool) -> _Job:
        task, renamed = ScoringTask.of(
            bundle, device, inputs, first, Path(f"part{suffix}"), keep_going, explain, with_errors
        )
        return _Job(PartWriter(task, place), splits, suffix, [*notes, *renamed])

    plain, with_errors = job(keep_going), job(with_errors=True)
    # Every part has the same columns, so one row that needs an error cell changes them all.
    if keep_going or not any(r.summary.failed for r in with_errors.finished().values()):
        with suppress(NeedsErrorColumn):
            return plain.run(runner, progress)
    return with_errors.run(runner, progress)


class _Job:
    def __init__(
        self, writer: PartWriter, splits: Sequence[Split], suffix: str, notes: list[str]
    ) -> None:
        self._writer, self._output, self._notes = writer, writer.output, notes
        recipe = _digest(writer.task)
        self._parts = [
            Part(f"part-{number:05}-{_fingerprint(recipe, split)}{suffix}", split)
            for number, split in enumerate(splits)
        ]

    def finished(self) -> dict[str, Receipt]:
        entries = self._output.entries()
        names = [part.name for part in self._parts if part.name in entries]
        with ThreadPoolExecutor(_READERS) as pool:
            found = zip(names, pool.map(partial(Receipt.read, self._output), names), strict=True)
            return {name: r for name, r in found if r and r.size == entries[name].size}

    def run(self, runner: pipeline.Runner, progress: pipeline.Progress) -> Written:
        receipts, parts = self.finished(), self._parts
        skipped = {*receipts}
        while waiting := [p for p in parts if p.name not in receipts] or self._behind(receipts):
            self._output.delete([MARKER])
            for part in waiting:
                receipts.pop(part.name, None)
            skipped &= receipts.keys()
            rows = sum(receipt.summary.rows for receipt in receipts.values())
            for part, receipt in zip(waiting, _results(runner, self._writer, waiting), strict=True):
                receipts[part.name] = receipt
                rows += receipt.summary.rows
                progress(len(receipts) / len(parts), rows)
        if not any(receipt.summary.rows for receipt in receipts.values()):
            raise InvalidInput("the input has no rows of data")
        self._finish(receipts)
        total = ScoringSummary(notes=[*self._notes])
        for part in parts:
            total.add(receipts[part.name].summary)
        return Written(total, len(parts), len(skipped))

    def _behind(self, receipts: dict[str, Receipt]) -> list[Part]:
        """The parts that were read without a spelling that another part of their file shows.

        Raises `InvalidInput` if the parts of one file were read in different ways.
        """
        behind = list[Part]()
        for label, of_file in groupby(self._parts, lambda part: part.split.label):
            used = [(part, dict(receipts[part.name].spellings)) for part in of_file]
            known = merged(label, *(shown(own) for _, own in used))
            if late := [part for part, own in used if known.keys() - own.keys()]:
                behind += [replace(part, known=known) for part in late]
            else:
                merged(label, *(own for _, own in used))  # what they assumed must agree as well
        return behind

    def _finish(self, receipts: dict[str, Receipt]) -> None:
        entries = self._output.entries()
        sizes = {key: entry.size for key, entry in entries.items()}
        if lost := [name for name, receipt in receipts.items() if sizes.get(name) != receipt.size]:
            raise Unavailable(
                f"{counted(len(lost), 'part')} that tasks wrote cannot be found in {self._output}, "
                f"such as {lost[0]}; every node needs the same folder or bucket, and only one run "
                "may write to it"
            )
        kept = {*receipts, *map(receipt_of, receipts), MARKER}
        if stale := [key for key in entries if is_ours(key) and key not in kept]:
            self._output.delete([MARKER, *stale])
        self._output.write(MARKER, b"")


def _results(
    runner: pipeline.Runner, function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """The first error is raised once the tasks that had begun are over."""
    with closing(runner(function, items)) as outcomes:
        for _, outcome in outcomes:
            if isinstance(outcome, MlpserveError):
                raise outcome
            yield outcome


def _divided(files: list[Split], most_bytes: int, runner: pipeline.Runner) -> list[Split]:
    large = [file for file in files if file.is_parquet and file.entry.size > most_bytes]
    shares = _results(runner, partial(Split.divided, most_bytes=most_bytes), large)
    by_key = {file.key: splits for file, splits in zip(large, shares, strict=True)}
    return [split for file in files for split in by_key.get(file.key, [file])]


def _protect(source: str, output: Place, bundle: Bundle) -> None:
    within = PurePath(output.address).is_relative_to
    if within(place_at(source).address):
        raise InvalidInput(f"{output} is inside the input; write the predictions somewhere else")
    if within(bundle.path.resolve()):
        raise InvalidInput(f"{output} is inside the bundle, which never changes")
    visible = (key for key in output.entries() if not PurePath(key).name.startswith("."))
    if other := next((key for key in visible if not is_ours(key)), None):
        raise InvalidInput(f"{output} holds other files, such as {other}; name a new folder")


def _digest(task: ScoringTask) -> bytes:
    """All but the input that decides what a part holds."""
    decisive = [
        mlpserve.__version__,
        checksum((task.bundle.path / MANIFEST).read_bytes()),
        task.inputs.options.model_dump(mode="json"),
        repr(task.format),
        task.keep_going,
    ]
    return hashlib.sha256(orjson.dumps(decisive, option=orjson.OPT_SORT_KEYS)).digest()


def _fingerprint(recipe: bytes, split: Split) -> str:
    """In a part's name, it shows whether the part is the one that this run would write."""
    origin = (split.place.address, split.key, split.entry, split.partition, split.row_groups)
    return hashlib.sha256(recipe + ascii(origin).encode()).hexdigest()[:16]
