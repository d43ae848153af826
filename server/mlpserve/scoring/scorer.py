"""Running a model on one piece of a table. Local threads and Ray tasks both come here."""

import tomllib
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import numpy as np

from mlpserve.base.cores import usable_cores
from mlpserve.base.formatting import counted
from mlpserve.bundles.bundle import RECIPE, Bundle
from mlpserve.errors import InvalidInput, ModelFault, quote
from mlpserve.features.column_names import fold
from mlpserve.features.encoded import Column, Matrix
from mlpserve.features.kinds import Feature
from mlpserve.features.kinds.base import NO_NULL
from mlpserve.features.schema import Schema
from mlpserve.features.validator import Validator
from mlpserve.inference.gpu_engine import GPU_PIECE_ROWS
from mlpserve.inference.placement import Device, Workload
from mlpserve.inference.predictor import Predictor
from mlpserve.tables import ReadOptions, Source, Table
from mlpserve.tables.detect.totals import is_label
from mlpserve.tables.folders import table_files
from mlpserve.tables.table import Suspicion, Values
from mlpserve.tables.values.ambiguity import Ambiguous

KEEP_GOING = "; --keep-going scores the other rows"

_NO_GAPS = "a missing value is not allowed, since training never saw this feature missing"
_NOTES = 10


def load_for_files(bundle: Bundle, device: str) -> Predictor:
    """With `auto`, a GPU must beat all of the cores on a large batch."""
    return Predictor(bundle, device, load=Workload(GPU_PIECE_ROWS, cores=usable_cores()))


@dataclass(frozen=True)
class Inputs:
    """What a model knows about the tables that it is given."""

    schema: Schema
    columns: tuple[str, ...]  # of the table that it was trained on, in order, if they are known
    units: dict[str, str]  # that its cells carried, such as kg
    options: ReadOptions
    deciles: dict[str, tuple[float, ...]] = field(default_factory=dict)  # in training

    @classmethod
    def of(cls, bundle: Bundle, options: ReadOptions) -> "Inputs":
        """Training's missing markers and units hold, but not its separator or decimal mark."""
        known = RECIPE in bundle.manifest.checksums
        data = tomllib.loads(bundle.read(RECIPE).decode()).get("data", {}) if known else {}
        missing = (*options.missing, *map(str, data.get("missing", ())))
        options = options.model_copy(update={"missing": missing})
        columns, units = tuple(data.get("columns", ())), data.get("units", {})
        return cls(bundle.manifest.model_schema, columns, units, options, _deciles(bundle))

    @property
    def expected(self) -> list[str]:
        """Names that help to find a table's header."""
        return [*filter(None, (*self.schema.names, *self.schema.ignored))]

    def open(self, path: Path) -> tuple[list[Source], list[str]]:
        """The file, or each of a folder's tables; and a note of any other files."""
        (files, notes), expected = table_files(path), self.expected
        return [Source(file, self.options, expected, keys) for file, keys in files.items()], notes

    def named(self, table: Table) -> Table:
        table = self._headed(table)
        numeric = [feature.name for feature in self.schema.features if feature.numeric]
        measured = {*map(fold, [*numeric, self.schema.target or ""])}
        table = table.silencing(name for name in table.names if fold(name) not in measured)
        table = table.beside(dict.fromkeys(numeric, ()) | self.deciles)
        units = {f.name: unit for f in self.schema.features if (unit := getattr(f, "unit", None))}
        return table.in_units(self.units | units)

    def _headed(self, table: Table) -> Table:
        """A table with no header takes the names that its number of columns implies."""
        schema, width = self.schema, len(table.names)
        if table.has_header:
            return table
        unlabelled = [name for name in self.columns if name != schema.target]
        layouts = [names for names in (schema.names, unlabelled, self.columns) if names]
        if names := next((names for names in layouts if len(names) == width), None):
            return table.named(names)
        if set(schema.names) <= set(table.names):
            return table
        widths = " or ".join(map(str, sorted({len(names) for names in layouts})))
        raise InvalidInput(
            f"{table.label} has no header and {counted(width, 'column')}; without a header the "
            f"model needs {widths}"
        )

    def features(self, table: Table) -> Iterator[tuple[Feature, str]]:
        """Each feature that the table has, with the name of its column there."""
        found = table.find(self.schema.names)
        absent = [f.name for f in self.schema.features if f.name not in found and not f.optional]
        if absent:
            others = f" (it also lacks {', '.join(map(quote, absent[1:6]))})" if absent[1:] else ""
            raise InvalidInput(
                table.lacks(absent[0], [*found.values(), *self.schema.ignored]) + others
            )
        if not found:
            raise InvalidInput(f"{table.label} has none of the model's features")
        return ((f, found[f.name]) for f in self.schema.features if f.name in found)

    def settle(self, table: Table, also: Collection[str] = ()) -> None:
        """Note each column's decimal mark, unit or date order, as far as this piece shows them."""
        table = self.named(table)
        for feature, name in self.features(table):
            with suppress(Ambiguous):
                feature.read(table, name)
        for name in table.find(also).values():
            with suppress(Ambiguous):
                table.read_numbers(name)


def _deciles(bundle: Bundle) -> dict[str, tuple[float, ...]]:
    """The predictions stand for the target."""
    profile, target = bundle.manifest.profile, bundle.manifest.model_schema.target
    if profile is None:
        return {}
    histograms = profile.features | ({target: profile.prediction} if target else {})
    return {name: histogram.edges for name, histogram in histograms.items()}


@dataclass
class ScoringSummary:
    """What happened to some rows. The tallies of a file's pieces add up to the file's."""

    rows: int = 0
    failed: int = 0
    device: Device | None = None
    # For each remark, such as "could not be scored": how many rows drew it, and the first.
    remarks: dict[str, tuple[int, str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def remark(self, what: str, count: int, first: str) -> None:
        before, first = self.remarks.get(what, (0, first))
        self.remarks[what] = (before + count, first)

    def add(self, later: "ScoringSummary") -> None:
        self.rows += later.rows
        self.failed += later.failed
        self.device = self.device or later.device
        for what, (count, first) in later.remarks.items():
            self.remark(what, count, first)
        self.notes = [*dict.fromkeys(self.notes + later.notes)][:_NOTES]

    @property
    def warnings(self) -> list[str]:
        return [
            f"{counted(count, 'row')} {what}; the first: {first}"
            for what, (count, first) in self.remarks.items()
        ]


@dataclass(frozen=True)
class Scored:
    values: Matrix  # [outputs, rows]; NaN in a row that failed
    errors: dict[int, str]  # by row
    tally: ScoringSummary
    encoded: Matrix  # [rows, features]


def score(table: Table, inputs: Inputs, predictor: Predictor, keep_going: bool) -> Scored:
    """Every row gets an answer or an error. Unless `keep_going`, an error raises `InvalidInput`.

    A row that seems to be no data, such as an empty one, gets its error without stopping the run.
    """
    tally = ScoringSummary(rows=len(table), device=predictor.device, notes=[*table.notes])
    values = np.full((len(predictor.bundle.manifest.outputs), len(table)), np.nan)
    features = [*inputs.features(table)]
    if not len(table):
        return Scored(values, {}, tally, np.empty((0, predictor.validator.width)))
    most = None if keep_going else len(table.suspects) + 1
    encoded, faults = _encode(table, features, predictor.validator, most, tally)
    if len(faults) < len(table) and (keep_going or faults.keys() <= table.suspects.keys()):
        good = np.delete(np.arange(len(table)), [*faults]) if faults else slice(None)
        values[:, good] = run_each(predictor, encoded[good])
        for row in np.flatnonzero(np.isnan(values[0])).tolist():
            faults.setdefault(row, (None, "the model's answer is not a finite number"))
    if not keep_going and (stopping := faults.keys() - table.suspects.keys()):
        column, cause = faults[first := min(stopping)]
        raise InvalidInput(f"{table.where(first, column)}: {cause}{KEEP_GOING}")
    for row, why in table.suspects.items():
        if row in faults:
            column, cause = faults[row]
            suspected = f"{cause} (the row {why.value})"
            faults[row] = (
                (None, "the row is empty") if why is Suspicion.EMPTY else (column, suspected)
            )
        elif why is not Suspicion.TOTALS or not _holds_level(table, row, inputs.schema):
            tally.remark(f"that {why.value} got an answer too", 1, table.where(row))
    if faults:
        column, cause = faults[first := min(faults)]
        tally.failed = len(faults)
        tally.remark("could not be scored", len(faults), f"{table.where(first, column)}: {cause}")
        encoded[[*faults]] = np.nan
    _warn(table, predictor, encoded, values, features, tally)
    errors = {
        r: why if at is None else f"column {quote(at)}: {why}" for r, (at, why) in faults.items()
    }
    return Scored(values, errors, tally, encoded)


def _encode(
    table: Table,
    features: Sequence[tuple[Feature, str]],
    validator: Validator,
    most: int | None,
    tally: ScoringSummary,
) -> tuple[Matrix, dict[int, tuple[str | None, str]]]:
    """The encoded rows, and the column and cause of each bad one, up to `most` of each sort."""
    faults: dict[int, tuple[str | None, str]] = {r: (None, why) for r, why in table.broken.items()}
    columns: dict[str, Column] = {}
    for feature, name in features:
        columns[feature.name], read = feature.read(table, name)
        if read is not None and not tolerate(table, name, read, tally):
            for row in read.damaged[:most].tolist():
                faults.setdefault(row, (name, table.damage(name, read, row)))
        if read is not None and feature.may_assume and len(rows := read.without_offset):
            what = f"had no UTC offset in {quote(name)}, so UTC was assumed"
            tally.remark(what, len(rows), table.where(rows[0]))
    names = {feature.name: name for feature, name in features}
    encoded, refusals = validator.sift(columns)
    for refusal in islice(refusals, most):
        cause = _NO_GAPS if refusal.message == NO_NULL else refusal.message
        faults.setdefault(refusal.row or 0, (names.get(refusal.feature or "", ""), cause))
    return encoded, faults


def _holds_level(table: Table, row: int, schema: Schema) -> bool:
    """Whether its label, such as Average, is one of the model's categories."""
    levels = {fold(level) for f in schema.features for level in getattr(f, "levels", ())}
    return any(is_label(cell) and fold(cell) in levels for cell in map(str, table.frame.row(row)))


def unbroken(table: Table, tally: ScoringSummary) -> Table:
    """`table.whole()`, with the rows that it leaves out counted over all of a file's pieces."""
    whole = replace(table.whole(), notes=table.notes)
    if table.broken:
        first = min(table.broken)
        place = f"{table.where(first)}: {table.broken[first]}"
        tally.remark("could not be read, and went unscored", len(table.broken), place)
    return whole


def tolerate(table: Table, name: str, read: Values, tally: ScoringSummary) -> bool:
    """Whether a column's damaged cells may be taken as missing. If so, they are counted."""
    if table.options.damaged == "stop":
        return False
    if len(read.damaged):
        first = f"{table.where(read.damaged[0])}: {table.cell(name, read.damaged[0])}"
        tally.remark(f"had a damaged {quote(name)}, taken as missing", len(read.damaged), first)
    return True


def run_each(predictor: Predictor, encoded: Matrix) -> Matrix:
    """The outputs, with NaN for a row that overflows the model; halving finds such rows."""
    try:
        return predictor.run(encoded)
    except ModelFault as fault:
        if not fault.details:
            raise
    if len(encoded) == 1:
        return np.full((len(predictor.bundle.manifest.outputs), 1), np.nan)
    return np.hstack([run_each(predictor, half) for half in np.array_split(encoded, 2)])


def _warn(
    table: Table,
    predictor: Predictor,
    encoded: Matrix,
    values: Matrix,
    features: Sequence[tuple[Feature, str]],
    tally: ScoringSummary,
) -> None:
    flags = predictor.flags(encoded, values)
    if flags is None:
        return
    for feature, name in features:
        if len(rows := np.flatnonzero(flags[:, predictor.schema.names.index(feature.name)])):
            first = f"{table.where(rows[0])}: {table.cell(name, rows[0])}"
            tally.remark(f"had a {quote(feature.name)} {feature.warning_summary}", len(rows), first)
    if len(rows := np.flatnonzero(flags[:, -1])):
        first = f"{table.where(rows[0])}: {quote(float(values[0, rows[0]]))}"
        tally.remark("had an answer that was cut off at an inferred bound", len(rows), first)
