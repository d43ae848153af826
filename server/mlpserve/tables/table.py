"""A table in memory, with its cells as they were written, and their reading as values."""

import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from mlpserve.base.formatting import counted
from mlpserve.errors import InvalidInput, nearest, quote
from mlpserve.features import column_names
from mlpserve.features.encoded import Matrix
from mlpserve.features.kinds.number import in_any_width
from mlpserve.features.validator import Coded
from mlpserve.tables.options import ReadOptions
from mlpserve.tables.values import numbers, times

_SAMPLE_ROWS = 200
_LISTED_FAULTS = 5
# With this many cells like "25,461" and none that says otherwise, the commas group thousands.
_ENOUGH_THOUSANDS = 20


class Ambiguous(InvalidInput):
    """A column's cells can be read in two ways. Other rows of the same file may yet settle it."""


@dataclass(frozen=True)
class Values:
    """A column read as numbers, or as seconds since 1970."""

    array: Matrix  # NaN where a cell is missing or damaged
    damaged: NDArray[np.int64]  # the rows whose cells are neither a value nor a missing marker
    wanted: str  # what a damaged cell is not, such as "a date"
    unit: str | None = None
    offsets: Matrix | None = None  # each time's seconds ahead of UTC, if any cell gives them
    markers: tuple[float, ...] = ()  # the declared ones that it holds

    @property
    def utc(self) -> Matrix:
        return self.array if self.offsets is None else self.array - self.offsets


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
    notes: tuple[str, ...] = ()
    other_sheets: tuple[str, ...] = ()  # of a workbook whose sheet the user did not name
    units: dict[str, str] = field(default_factory=dict)  # the only one that a column may carry
    # By training's name for a column: its values there, or a few that stand for them.
    trained: Mapping[str, ArrayLike] = field(default_factory=dict)
    silent: frozenset[str] = frozenset()  # columns that say nothing of the decimal mark
    # Categories such as "Average", which label no row of totals.
    levels: frozenset[str] = frozenset()
    # Each column's decimal mark, unit and date order, once known. A file's pieces share this.
    spellings: dict[tuple[str, Literal["mark", "unit", "order"]], str] = field(default_factory=dict)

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
        place = f"{self.label}, {self.place_name} {self.places[row]}"
        return place if column is None else f"{place}, column {quote(column)}"

    def cell(self, name: str, row: int) -> str:
        return quote(self.frame[name][int(row)])

    def numbers(self, name: str) -> Matrix:
        """A column of numbers, with NaN for missing. Raises `InvalidInput` at a damaged cell."""
        values = self.read_numbers(name)
        self.refuse_damage({name: values})
        return values.array

    def read_numbers(self, name: str) -> Values:
        column, unit = self.frame[name], None
        if column.dtype.is_numeric() or column.dtype == pl.Null:
            parsed = column.cast(pl.Float64)
        else:
            column = self.text(name)
            known = self.units.get(name) or self.spellings.get((name, "unit"))
            parsed, unit = numbers.parse(column, self.decimal_mark(name), known)
            if unit:
                self.spellings[name, "unit"] = unit
        if self.units.get(name) == "%":
            self._refuse_fractions(name, parsed)
        elif unit == "%":
            self._refuse_percentages(name)
        array = parsed.to_numpy()
        markers = tuple(m for m in self._marker_numbers if np.isin(array, in_any_width([m])).any())
        if markers:
            array = np.where(np.isin(array, in_any_width(markers)), np.nan, array)
        unread = np.isinf(array)
        if parsed.null_count() > column.null_count():
            unread |= parsed.is_null().to_numpy()
        damaged = self._damaged(column, unread)
        array = np.where(unread, np.nan, array) if unread.any() else array
        return Values(
            array, damaged, f"a number in {unit}" if unit else "a number", unit, markers=markers
        )

    def _refuse_fractions(self, name: str, parsed: pl.Series) -> None:
        array = np.nan_to_num(parsed.to_numpy())
        if numbers.may_be_fractions(array) and not len(self._percent_rows(name)):
            row = int(np.flatnonzero(array)[0])
            raise InvalidInput(
                f"{self.where(row, name)}: {self.cell(name, row)} could be a fraction or a "
                "percentage; write the column with % signs, as in training, such as by saving "
                "the sheet as CSV"
            )

    def _refuse_percentages(self, name: str) -> None:
        trained = {own: self.trained[theirs] for theirs, own in self.find(self.trained).items()}
        if not numbers.may_be_fractions(trained.get(name, ())):
            return
        if len(rows := self._percent_rows(name)):
            raise InvalidInput(
                f"{self.where(rows[0], name)}: {self.cell(name, rows[0])} is a percentage, where "
                "training's numbers had no % and may have been fractions; write the column as in "
                "training, such as 0.12 for a workbook's 12%"
            )

    def _percent_rows(self, name: str) -> pl.Series:
        return self.text(name).str.contains("[%\uff05]").arg_true()

    def read_times(self, name: str) -> Values:
        column, offsets = self.frame[name], None
        if column.dtype == pl.Date:
            seconds = column.dt.epoch("s")
        elif isinstance(column.dtype, pl.Datetime):
            seconds = column.dt.replace_time_zone(None).dt.epoch("us") / 1e6
            if column.dtype.time_zone:
                offsets = (seconds - column.dt.epoch("us") / 1e6).round()
        elif column.dtype.is_numeric():
            column = column.cast(pl.Float64).fill_nan(None)
            seconds = times.number_seconds(column)
        else:
            column = self.text(name)
            plain = times.iso_seconds(column)
            seconds, offsets = self._spelt_times(name, column) if plain is None else (plain, None)
        array = seconds.cast(pl.Float64).to_numpy()
        shifts = None if offsets is None else offsets.cast(pl.Float64).fill_null(0).to_numpy()
        return Values(array, self._damaged(column, np.isnan(array)), "a date", offsets=shifts)

    def read_levels(self, name: str, keep: Collection[str] = ()) -> Coded:
        """A column of categories as tidy text, or None where missing. `keep` are never missing."""
        column = self.frame[name]
        if column.dtype.is_float():
            column = column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        else:
            column = self.text(name)
        distinct = column.drop_nulls().unique(maintain_order=True)
        codes = column.cast(pl.Enum(distinct)).to_physical().cast(pl.Int32).fill_null(len(distinct))
        gone = numbers.is_missing(distinct, (*numbers.MISSING_TEXT, *self._marker_words))
        gone |= distinct.cast(pl.Float64, strict=False).is_in(self._marker_numbers).fill_null(False)
        levels = [
            level if level in keep or not missing else None
            for level, missing in zip(map(_tidy_level, distinct), gone, strict=True)
        ]
        if column.null_count():
            levels.append(None)
        return Coded(levels, codes.to_numpy())

    def text(self, name: str) -> pl.Series:
        column = self.frame[name]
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
        kept = np.ones(len(self), dtype=bool)
        kept[rows] = False
        shown = ", ".join(str(self.places[row]) for row in rows[:_LISTED_FAULTS])
        more = ", ..." if len(rows) > _LISTED_FAULTS else ""
        note = f"Left out {counted(len(rows), 'broken row')}: {self.place_name} {shown}{more}."
        return replace(self.only(kept), notes=(*self.notes, note))

    def only(self, kept: NDArray[np.bool_]) -> Self:
        moved = np.cumsum(kept) - 1
        broken = {int(moved[row]): cause for row, cause in self.broken.items() if kept[row]}
        return replace(self, frame=self.frame.filter(kept), places=self.places[kept], broken=broken)

    def settle(self, dated: Mapping[str, bool]) -> None:
        """Note the date order, or else the decimal mark and unit, where the cells show them."""
        for name, is_time in dated.items():
            with suppress(Ambiguous):
                (self.read_times if is_time else self.read_numbers)(name)

    def decimal_mark(self, name: str) -> str:
        """By the column's own cells or, where those could be either, by the other columns."""
        if known := self.spellings.get((name, "mark")) or self.options.decimal:
            return known
        column = self.text(name)
        if numbers.all_whole(column.head(_SAMPLE_ROWS)) and numbers.all_whole(column):
            return "."
        marked = column.head(_SAMPLE_ROWS).str.contains(numbers.MARKS).arg_true()
        votes = numbers.decimal_votes(column.gather(marked))
        # A few cells may be damaged ones, so a sample decides only by a wide margin.
        if max(votes.values()) < 10 * (min(votes.values()) + 1) and len(column) > _SAMPLE_ROWS:
            marked = column.str.contains(numbers.MARKS).arg_true()
            votes = numbers.decimal_votes(column.gather(marked).unique())
        if any(votes.values()):
            return self.spellings.setdefault((name, "mark"), max(votes, key=votes.__getitem__))
        open_rows = (
            marked.filter(numbers.undecided(column.gather(marked))) if len(marked) else marked
        )
        return self._mark_from_context(name, open_rows) if len(open_rows) else "."

    def _mark_from_context(self, name: str, open_rows: pl.Series) -> str:
        cells = self.text(name).gather(open_rows)
        commas = int(cells.str.contains(",", literal=True).sum())
        elsewhere = [mark for mark, votes in self._decimal_votes.items() if votes]
        favours_points = self.separator not in (";", "\t", "|")
        # In a comma-separated file, another column's "1,3" is as likely a list as a number.
        trusts_commas = self.separator != "," and (commas or not favours_points)
        if elsewhere == ["."] or (elsewhere == [","] and trusts_commas):
            return elsewhere[0]
        if favours_points and elsewhere != [","] and not commas:
            return "."
        if self.separator == "," and not elsewhere and commas >= _ENOUGH_THOUSANDS:
            return "."
        row = int(open_rows[0])
        raise Ambiguous(
            f"{self.where(row, name)}: {self.cell(name, row)} could have a decimal mark or a "
            "thousands separator; say which mark is the decimal one with --decimal . or --decimal ,"
        )

    @cached_property
    def _decimal_votes(self) -> dict[str, int]:
        voters = [c for c in self.frame if c.dtype == pl.String and c.name not in self.silent]
        votes = numbers.votes_of(voters)
        known = [self.spellings.get((column.name, "mark")) for column in voters]
        return {mark: votes.get(mark, 0) + (mark in known) for mark in ".,"}

    def _spelt_times(self, name: str, column: pl.Series) -> tuple[pl.Series, pl.Series | None]:
        readings = times.split(column)
        order = self.options.date_order or self.spellings.get((name, "order"))
        if order is None:
            order, *others = times.likeliest_orders(readings)
            if not others:
                self.spellings[name, "order"] = order
            for other in others:
                differ = (readings[order] != readings[other]).arg_true()
                if len(differ):
                    row = int(differ[0])
                    raise Ambiguous(
                        f"{self.where(row, name)}: {self.cell(name, row)} could be read with "
                        f"--date-order {order} or --date-order {other}, and no cell shows which"
                    )
        seconds = readings[order]
        if seconds.null_count() > column.null_count():
            plain = column.str.replace(",", ".").str.strip_chars().cast(pl.Float64, strict=False)
            seconds = seconds.fill_null(times.number_seconds(plain))
        return seconds, readings["offset"] if readings["offset"].count() else None

    def _damaged(self, column: pl.Series, unread: NDArray[np.bool_]) -> NDArray[np.int64]:
        rows = np.flatnonzero(unread)
        if not len(rows):
            return rows
        cells = column.gather(rows).cast(pl.String)
        return rows.compress(~numbers.is_missing(cells, self.markers).to_numpy())

    @cached_property
    def markers(self) -> tuple[str, ...]:
        """What stands for missing among numbers and dates, in lower case."""
        return (*numbers.MISSING, *self._marker_words)

    @cached_property
    def _marker_words(self) -> list[str]:
        return [marker.strip().lower() for marker in self.options.missing]

    @cached_property
    def _marker_numbers(self) -> list[float]:
        markers = pl.Series(
            [word.replace(",", ".") for word in self._marker_words], dtype=pl.String
        )
        return markers.cast(pl.Float64, strict=False).drop_nulls().to_list()


def is_opaque(kind: pl.DataType) -> bool:
    """Whether its values are neither numbers, text nor dates."""
    odd = kind in (pl.Object, pl.Binary, pl.Duration)
    return odd or kind.is_nested() or isinstance(kind, pl.BaseExtension)


def _tidy_level(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip("\0").strip())


def _listed(faults: Sequence[str], total: int, remedy: str) -> InvalidInput:
    shown = [*faults[:_LISTED_FAULTS]]
    if total > len(shown):
        shown.append(f"and {total - len(shown):,} more")
    return InvalidInput(f"{shown[0]}; {remedy}" if total == 1 else "\n  ".join([*shown, remedy]))
