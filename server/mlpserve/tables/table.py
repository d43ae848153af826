"""A table in memory, with its cells as they were written, and their reading as values."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from typing import Literal, Self, TypeVar

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from mlpserve.base.formatting import counted
from mlpserve.errors import InvalidInput, nearest, quote
from mlpserve.features import column_names
from mlpserve.features.encoded import Coded, Matrix
from mlpserve.features.kinds.number import in_any_width
from mlpserve.features.spelling import dates, words
from mlpserve.tables.options import ReadOptions
from mlpserve.tables.spellings import Spellings
from mlpserve.tables.values import ambiguity, numbers, times

_LISTED_FAULTS = 5
_T = TypeVar("_T")


class Suspicion(Enum):
    """Why a full-width row may not be data. Scoring never removes a row for it."""

    EMPTY = "is empty"
    UNITS = "looks like units"
    NOTE = "looks like a note"
    TOTALS = "looks like totals"


@dataclass(frozen=True)
class Values:
    """A column read as numbers, or as seconds since 1970."""

    array: Matrix  # NaN where a cell is missing or damaged
    damaged: NDArray[np.int64]  # the rows whose cells are neither a value nor a missing marker
    wanted: str  # what a damaged cell is not, such as "a date"
    unit: str | None = None
    # Each time's seconds ahead of UTC, if any cell gives them; NaN for a cell that does not.
    offsets: Matrix | None = None
    # The decimal mark or the `DateSpelling`, unless every cell is a plain number or ISO 8601.
    spelling: str | None = None
    other_units: tuple[str, ...] = ()  # whose cells were taken as missing
    markers: tuple[float, ...] = ()  # the declared ones that it holds; dates as days since 1970

    @property
    def utc(self) -> Matrix:
        return self.array if self.offsets is None else self.array - np.nan_to_num(self.offsets)

    @property
    def without_offset(self) -> NDArray[np.intp]:
        """The rows whose time gives no UTC offset."""
        lacking = self.offsets is None or np.isnan(self.offsets)
        return np.flatnonzero(~np.isnan(self.array) & lacking)


@dataclass(frozen=True)
class Table:
    """All of a table, or one piece of a large one. Rows count from 0."""

    frame: pl.DataFrame  # under tidy, distinct names; from a text file, every column is text
    label: str
    written: tuple[str, ...]  # the header as it was written; empty strings where there is none
    places: NDArray[np.int64]  # each row's number in the file
    place_name: Literal["line", "row"]
    options: ReadOptions
    separator: str | None = None  # None unless it came from a text file
    broken: dict[int, str] = field(default_factory=dict)  # rows whose cells cannot be placed
    suspects: dict[int, Suspicion] = field(default_factory=dict)
    typed: bool = False  # its columns have types, so numbers that are text were meant as text
    files: pl.Series | None = None  # each row's file, in a table that was a folder
    notes: tuple[str, ...] = ()
    other_sheets: tuple[str, ...] = ()  # of a workbook whose sheet the user did not name
    units: dict[str, str] = field(default_factory=dict)  # the only one that a column may carry
    # By training's name for a column: its values there, or a few that stand for them.
    trained: Mapping[str, ArrayLike] = field(default_factory=dict)
    silent: frozenset[str] = frozenset()  # columns that say nothing of the decimal mark
    # Each column's decimal mark, unit and date order, once known. A file's pieces share this.
    spellings: Spellings = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def names(self) -> list[str]:
        return self.frame.columns

    @property
    def has_header(self) -> bool:
        return any(self.written)

    def named(self, names: Sequence[str]) -> Self:
        return replace(self, frame=self.frame.rename(dict(zip(self.names, names, strict=True))))

    def with_partition(self, partition: Mapping[str, str | None]) -> Self:
        """With a column for each `key=value` folder above its file, unless it has that column."""
        if not (keys := [key for key in partition if key not in self.names]):
            return self
        if not self.has_header:
            raise InvalidInput(f"{self.label} needs a header, since its folders add columns")
        added = {key: pl.lit(partition[key], pl.String) for key in keys}
        return replace(self, frame=self.frame.with_columns(**added), written=(*self.written, *keys))

    def in_units(self, units: Mapping[str, str]) -> Self:
        return replace(self, units={own: units[name] for name, own in self.find(units).items()})

    def beside(self, trained: Mapping[str, ArrayLike]) -> Self:
        return replace(self, trained=trained)

    def silencing(self, names: Iterable[str]) -> Self:
        """For columns where 1.6 or 1,3 is a category, or was not typed by anyone."""
        return replace(self, silent=self.silent.union(names))

    def find(self, wanted: Collection[str]) -> dict[str, str]:
        """This table's name for each wanted column that it has, in whatever letter case."""
        names = self.names
        # A repeated heading is made distinct with a suffix, which a caller may know.
        known = [n if n in wanted else w or n for n, w in zip(names, self.written, strict=True)]
        try:
            return {name: names[at] for name, at in column_names.match(wanted, known).items()}
        except InvalidInput as error:
            raise InvalidInput(f"{self.label}: {error}") from None

    def columns_like(self, first: Collection[str]) -> list[pl.Series]:
        """Its columns in the order of another file's, which must be the same ones."""
        found = self.find(first)
        if odd := [n for n in first if n not in found] + sorted({*self.names} - {*found.values()}):
            raise InvalidInput(
                f"{self.label} and the first file differ in the column {quote(odd[0])}, "
                "so they cannot be one table"
            )
        return [self.frame[found[name]] for name in first]

    def require(self, name: str) -> str:
        if found := self.find([name]):
            return found[name]
        raise InvalidInput(self.lacks(name))

    def lacks(self, name: str, taken: Collection[str] = ()) -> str:
        """The message for an absent column. It suggests none of the columns that are `taken`."""
        names = self.names
        hint = nearest(name, (other for other in names if other not in taken))
        if self.other_sheets:
            other = quote(self.other_sheets[0])
            hint = f" on its first sheet (--sheet {other} reads the next){hint}"
        elif not self.has_header:
            hint = f"; it has no header, so its columns are {names[0]} to {names[-1]}"
        elif len(names) == 1 and self.separator and names[0] not in taken:
            hint = f"; its only column is {quote(names[0])}; --separator may settle that"
        return f"{self.label} has no column {quote(name)}{hint}"

    def where(self, row: int, column: str | None = None) -> str:
        label = self.label if self.files is None else self.files[int(row)]
        place = f"{label}, {self.place_name} {self.places[row]}"
        return place if column is None else f"{place}, column {quote(column)}"

    def cell(self, name: str, row: int) -> str:
        return quote(self.frame[name][int(row)])

    def show(self, name: str, row: int) -> str:
        """A cell's place and then its text, to start a message with."""
        return f"{self.where(row, name)}: {self.cell(name, row)}"

    def numbers(self, name: str) -> Matrix:
        """A column of numbers, with NaN for missing. Raises `InvalidInput` at a damaged cell."""
        values = self.read_numbers(name)
        self.refuse_damage({name: values})
        return values.array

    def read_numbers(
        self, name: str, other_units: tuple[str, ...] = (), trained_mark: str | None = None
    ) -> Values:
        """Cells in `other_units` are missing. One in any further unit is damaged.

        `trained_mark` is the decimal mark with which training read this column.
        """
        column, unit, spelling = self.frame[name], None, None
        trained = self._trained.get(name)
        if column.dtype.is_numeric() or column.dtype == pl.Null:
            parsed = column.cast(pl.Float64)
        else:
            column, mark = self.text(name), ambiguity.decimal_mark(self, name, trained_mark)
            known = self.units.get(name) or self.spellings.get((name, "unit"))
            parsed, unit, plain = numbers.parse(column, mark, known, other_units, trained is None)
            spelling = None if plain and not self.typed else mark
            if unit:
                self.spellings[name, "unit"] = unit
        array = parsed.to_numpy()
        if self.units.get(name) == "%":
            ambiguity.refuse_fractions(self, name, array)
        elif unit == "%" and trained is not None:
            ambiguity.refuse_percentages(self, name, trained)
        markers = tuple(m for m in self._marker_numbers if np.isin(array, in_any_width([m])).any())
        if markers:
            array = np.where(np.isin(array, in_any_width(markers)), np.nan, array)
        unread = np.isinf(array)
        if parsed.null_count() > column.null_count():
            unread |= parsed.is_null().to_numpy()
        damaged = self._damaged(column, unread)
        array = np.where(unread, np.nan, array) if unread.any() else array
        wanted = f"a number in {unit}" if unit else "a number"
        return Values(array, damaged, wanted, unit, None, spelling, other_units, markers)

    def read_times(self, name: str, monthly: bool | None = None) -> Values:
        """`monthly` tells whether training found months in it. With None, the cells decide."""
        column, offsets, spelling = self.frame[name], None, None
        if column.dtype == pl.Date:
            seconds = column.dt.epoch("s")
        elif isinstance(column.dtype, pl.Datetime):
            seconds = column.dt.replace_time_zone(None).dt.epoch("us") / 1e6
            if column.dtype.time_zone:
                offsets = (seconds - column.dt.epoch("us") / 1e6).round()
        elif (plain := times.iso_seconds(self.text(name))) is not None:
            seconds = plain
        else:
            column = self.text(name)
            seconds, offsets, spelling = self._spelt_times(name, column, monthly)
        array = seconds.cast(pl.Float64).to_numpy()
        shifts = None if offsets is None else offsets.cast(pl.Float64).to_numpy()
        damaged = self._damaged(column, np.isnan(array))
        markers = tuple(day for day in self._marker_days if dates.on_days(array, [day]).any())
        if markers:
            array = np.where(dates.on_days(array, markers), np.nan, array)
        return Values(array, damaged, "a date", None, shifts, spelling, markers=markers)

    def read_each(self, name: str, encode: Callable[[str], float], wanted: str) -> Values:
        """Read each distinct cell with `encode`, which raises ValueError for a damaged one."""
        cells = self.read_levels(name)
        distinct = np.full(len(cells.values), np.nan)
        for at, cell in enumerate(cells.values):
            try:
                distinct[at] = np.nan if cell is None else encode(str(cell))
            except ValueError:
                distinct[at] = np.inf
        damaged = np.isinf(array := distinct[cells.codes])
        return Values(np.where(damaged, np.nan, array), np.flatnonzero(damaged), wanted)

    def read_levels(self, name: str, keep: Collection[str] = ()) -> Coded:
        """A column of categories as tidy text, or None where missing. `keep` are never missing."""
        column = self.frame[name]
        if column.dtype.is_float():
            column = column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        else:
            column = self.text(name)
        distinct = column.drop_nulls().unique(maintain_order=True)
        codes = column.cast(pl.Enum(distinct)).to_physical().cast(pl.Int32).fill_null(len(distinct))
        gone = numbers.is_missing(distinct, (*words.MISSING_TEXT, *self.marker_words))
        gone |= distinct.cast(pl.Float64, strict=False).is_in(self._marker_numbers).fill_null(False)
        levels = [
            level if level in keep or not missing else None
            for level, missing in zip(map(words.trimmed, distinct), gone, strict=True)
        ]
        if column.null_count():
            levels.append(None)
        return Coded(levels, codes.to_numpy())

    def text(self, name: str) -> pl.Series:
        column = self.frame[name]
        if column.dtype == pl.Duration:
            return column.dt.to_string()  # as ISO 8601
        if is_opaque(column.dtype):
            raise InvalidInput(
                f"{self.label}, column {quote(name)}: it holds {column.dtype.base_type()} values, "
                "not numbers, text or dates"
            )
        return column.cast(pl.String)

    def damage(self, name: str, values: Values, row: int) -> str:
        return f"{self.cell(name, row)} is not {values.wanted}"

    def refuse_damage(self, columns: dict[str, Values], remedy: str = "") -> None:
        """Name the first damaged cells of `columns`, unless the options take them as missing."""
        total = sum(len(values.damaged) for values in columns.values())
        if total and self.options.damaged == "stop":
            cells = sorted(
                (row, name)
                for name, found in columns.items()
                for row in found.damaged[:_LISTED_FAULTS]
            )
            faults = [f"{self.where(r, n)}: {self.damage(n, columns[n], r)}" for r, n in cells]
            raise _listed(faults, total, f"--damaged missing treats such cells as missing{remedy}")

    def whole(self) -> Self:
        """This table without its broken rows, if the options allow leaving them out."""
        if not self.broken:
            return self
        rows = sorted(self.broken)
        if self.options.damaged == "stop":
            faults = [f"{self.where(row)}: {self.broken[row]}" for row in rows[:_LISTED_FAULTS]]
            raise _listed(faults, len(rows), "--damaged missing leaves such rows out")
        note = f"Left out {counted(len(rows), 'broken row')}: {self.list_rows(rows)}."
        return self.without(rows, note)

    def list_rows(self, rows: Sequence[int]) -> str:
        shown = ", ".join(str(self.places[row]) for row in rows[:_LISTED_FAULTS])
        return f"{self.place_name} {shown}{', ...' if len(rows) > _LISTED_FAULTS else ''}"

    def only(self, kept: NDArray[np.bool_]) -> Self:
        moved = np.cumsum(kept) - 1

        def renumbered(by_row: dict[int, _T]) -> dict[int, _T]:
            return {int(moved[row]): value for row, value in by_row.items() if kept[row]}

        return replace(
            self,
            frame=self.frame.filter(kept),
            places=self.places[kept],
            broken=renumbered(self.broken),
            suspects=renumbered(self.suspects),
            files=None if self.files is None else self.files.filter(kept),
        )

    def without(self, rows: Collection[int], note: str | None = None) -> Self:
        if not rows:
            return self
        kept = np.ones(len(self), dtype=bool)
        kept[[*rows]] = False
        return replace(self.only(kept), notes=(*self.notes, *filter(None, [note])))

    @cached_property
    def decimal_votes(self) -> dict[str, int]:
        """What all the columns of numbers say about the decimal mark."""
        voters = [c for c in self.frame if c.dtype == pl.String and c.name not in self.silent]
        votes = numbers.votes_of(voters)
        known = [self.spellings.get((column.name, "mark")) for column in voters]
        return {mark: votes.get(mark, 0) + (mark in known) for mark in ".,"}

    @cached_property
    def _trained(self) -> dict[str, ArrayLike]:
        return {own: self.trained[theirs] for theirs, own in self.find(self.trained).items()}

    def _spelt_times(
        self, name: str, column: pl.Series, monthly: bool | None
    ) -> tuple[pl.Series, pl.Series | None, str | None]:
        """Seconds since 1970, any UTC offsets, and the `DateSpelling`."""
        numeric = column.str.replace(",", ".").str.strip_chars().cast(pl.Float64, strict=False)
        counts, hourly = times.number_seconds(numeric.to_numpy())
        readings = times.split(column.set(pl.Series(~np.isnan(counts)), None))
        order = ambiguity.date_order(self, name, readings)
        seconds = readings[order].fill_null(pl.Series(counts, nan_to_null=True))
        ambiguity.refuse_swapped_dates(self, name, seconds)
        spelling: str | None
        if times.all_iso(column):
            spelling = None
        elif not all(readings[other].equals(readings[order]) for other in dates.ORDERS):
            spelling = order
        elif hourly:
            spelling = "hourly"
        else:
            spelling = "monthly" if times.are_month_starts(seconds) else "unambiguous"
        if monthly or (monthly is None and spelling == "monthly"):
            months = times.short_months(column.set(seconds.is_not_null(), None))
            if not monthly:
                ambiguity.refuse_yearless_days(self, name, months)
            seconds = seconds.fill_null(months)
        return seconds, readings["offset"] if readings["offset"].count() else None, spelling

    def _damaged(self, column: pl.Series, unread: NDArray[np.bool_]) -> NDArray[np.int64]:
        rows = np.flatnonzero(unread)
        if not len(rows):
            return rows
        cells = column.gather(rows).cast(pl.String)
        return rows.compress(~numbers.is_missing(cells, self.markers).to_numpy())

    @cached_property
    def markers(self) -> tuple[str, ...]:
        """What stands for missing among numbers and dates, in lower case."""
        return (*words.MISSING, *self.marker_words)

    @cached_property
    def marker_words(self) -> list[str]:
        return [marker.strip().lower() for marker in self.options.missing]

    @cached_property
    def _marker_days(self) -> list[float]:
        """The declared markers that are dates in one order only, as days since 1970."""
        readings = ({*dates.read(word)[:3]} - {None} for word in self.marker_words)
        return [(found.pop() or 0) // dates.DAY for found in readings if len(found) == 1]

    @cached_property
    def _marker_numbers(self) -> list[float]:
        markers = pl.Series([word.replace(",", ".") for word in self.marker_words], dtype=pl.String)
        return markers.cast(pl.Float64, strict=False).drop_nulls().to_list()


def is_opaque(kind: pl.DataType) -> bool:
    """Whether its values are neither numbers, text nor dates."""
    odd = kind in (pl.Object, pl.Binary)
    return odd or kind.is_nested() or isinstance(kind, pl.BaseExtension)


def _listed(faults: Sequence[str], total: int, remedy: str) -> InvalidInput:
    shown = [*faults[:_LISTED_FAULTS]]
    if total > len(shown):
        shown.append(f"and {total - len(shown):,} more")
    return InvalidInput(f"{shown[0]}; {remedy}" if total == 1 else "\n  ".join([*shown, remedy]))
