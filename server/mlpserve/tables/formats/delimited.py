"""Delimited and space-aligned text, cut into pieces that can be parsed anywhere, in any order."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Self

import clevercsv
import numpy as np
import polars as pl

from mlpserve.errors import InvalidInput, quote
from mlpserve.features.column_names import fold
from mlpserve.tables.detect import grid
from mlpserve.tables.detect.layout import SAMPLE_ROWS, Row, locate
from mlpserve.tables.folders import Partition
from mlpserve.tables.formats.decoding import occurrences
from mlpserve.tables.spellings import Spellings
from mlpserve.tables.table import Suspicion, Table
from mlpserve.tables.values import numbers, times

NO_SEPARATOR = "\x1f"  # of a table with one column
MAX_ROW_BYTES = 1 << 24

_SNIFFED_LINES = 20
_SNIFFED_CHARACTERS = 20_000
_HEAD_BYTES = 1 << 21
_SHORT_BLOCK = 4096
_FIGURES = re.compile(r"\W*+[0-9](?:[0-9eE]|\W)*+")  # a number or a date, in any spelling


@dataclass(frozen=True)
class TextPiece:
    """Whole rows of a text file. `blank` is the file's table with no rows."""

    blank: Table
    data: bytes
    line: int  # the number of its first line
    padded: bool  # spaces lie between separators and quotes
    last: bool
    progress: float
    suspects: dict[int, Suspicion]  # by line
    partition: Partition = field(default_factory=dict)

    @property
    def spellings(self) -> Spellings:
        return self.blank.spellings

    def knowing(self, spellings: Spellings) -> Self:
        """With its own copy of them, to which reading its columns adds."""
        return replace(self, blank=replace(self.blank, spellings=dict(spellings)))

    def read(self) -> Table:
        data = _single_spaced(self.data) if self.blank.separator == " " else self.data
        table = (None if self.padded else self._read_regular(data)) or self._read_irregular(data)
        return grid.marked(table, self.suspects, self.last).with_partition(self.partition)

    def _read_regular(self, data: bytes) -> Table | None:
        """The fast way, taken only if every line proves to be one row with all of its cells."""
        blank, separator = self.blank, self.blank.separator or ""
        try:
            frame = pl.read_csv(
                data, has_header=False, separator=separator, schema=blank.frame.schema
            )
        except pl.exceptions.PolarsError:
            return None
        if len(frame) != occurrences(data, "\n"):
            return None
        # polars refuses a long row, but fills a short one with nulls.
        if frame[:, -1].has_nulls():
            between = occurrences(data, separator)
            if b'"' in data:
                within = pl.all().str.count_matches(separator, literal=True).sum()
                between -= sum(frame.select(within).row(0))
            if between != len(frame) * (frame.width - 1):
                return None
        return replace(blank, frame=frame, places=np.arange(len(frame)) + self.line)

    def _read_irregular(self, data: bytes) -> Table:
        blank, separator = self.blank, self.blank.separator or ""
        width = len(blank.written)
        least = max((at for at, name in enumerate(blank.written, 1) if name), default=width)
        rows, places, broken = list[list[str]](), list[int](), dict[int, str]()
        try:
            for line, row in _rows(data.decode(), separator, self.padded, self.line):
                if len(row) != width:
                    # In a table of one column, a blank line is an empty cell.
                    if not "".join(row).strip() and len(row) < least > 1:
                        continue
                    cause = f"the row has {len(row)} of the table's {width} cells"
                    if "".join(row[width:]).strip():
                        broken[len(rows)] = f"the row has {len(row)} cells for {width} columns"
                        row[width - 1 :] = [separator.join(row[width - 1 :])]
                    elif len(row) == 1 and blank.options.short_rows == "stop" and least > 1:
                        broken[len(rows)] = f"{quote(row[0])} is not a row of {width} cells"
                    elif 0 < len(row) < least and blank.options.short_rows == "stop":
                        broken[len(rows)] = f"{cause} (--short-rows pad takes the last as empty)"
                    row = row[:width] + [""] * (width - len(row))
                rows.append(row)
                places.append(line)
        except InvalidInput as error:
            raise InvalidInput(f"{blank.label}, {error}") from None
        frame = pl.DataFrame(rows, schema=blank.frame.schema, orient="row")
        frame = frame.select(pl.all().replace("", None))
        return replace(blank, frame=frame, places=np.array(places, dtype=np.int64), broken=broken)


def pieces(
    blocks: Iterator[tuple[bytes, float]], template: Table, expected: Collection[str]
) -> Iterator[TextPiece]:
    """Find the table in `blocks` and cut it up. `template` brings the label and the options."""
    options = template.options
    data, progress = next(blocks, (b"", 1.0))
    wanted = (options.skip_lines or 0) + SAMPLE_ROWS
    following = next(blocks, None)
    while following and data.count(b"\n") <= wanted and len(data) < MAX_ROW_BYTES:
        (data, progress), following = (data + following[0], following[1]), next(blocks, None)
    data = _below(data, options.skip_lines or 0)
    line = (options.skip_lines or 0) + 1
    head = _head(data)
    separator = options.separator or _sniff(head, expected)
    padded = separator != " " and _is_padded(head, separator)
    if separator == " ":
        head = _single_spaced(head.encode()).decode()
    sample = [*islice(_rows(head, separator, padded, line, strict=False), SAMPLE_ROWS)]
    rows = [row for _, row in sample]
    if not any(cell.strip() for row in rows for cell in row):
        raise InvalidInput("it is empty")
    layout = locate(rows, options.header, expected)
    lines = [*(number for number, _ in sample), line + head.count("\n")]
    blank = replace(grid.blank(template, layout, rows), separator=separator)
    suspects = {lines[row]: why for row, why in layout.suspects.items()}
    data, line = _below(data, lines[layout.data] - line), lines[layout.data]
    while following:
        # The last piece gets a few rows from the one before, so that a footer is seen whole.
        short = len(following[0]) < _SHORT_BLOCK
        cut = 0 if short else _last_row_end(data, separator)
        if cut:
            whole = data[:cut]
            yield TextPiece(blank, whole, line, padded, False, progress, suspects)
            blank, line = replace(blank, notes=()), line + occurrences(whole, "\n")
        elif len(data) > MAX_ROW_BYTES:
            raise InvalidInput(
                f"line {line} starts a row of over {MAX_ROW_BYTES >> 20} MB; is a quote left open?"
            )
        (data, progress), following = (data[cut:] + following[0], following[1]), next(blocks, None)
    yield TextPiece(blank, data.rstrip(b"\n") + b"\n", line, padded, True, 1.0, suspects)


def _head(data: bytes) -> str:
    """The first whole lines: enough to find the table in."""
    end = 0
    for _ in range(4 * SAMPLE_ROWS):
        end = data.find(b"\n", end) + 1 or len(data)
        if end == len(data) or end > _HEAD_BYTES:
            break
    head = data[:end].decode(errors="ignore")
    if head.count("\0") > len(head) / 10:
        raise InvalidInput("it is not a table in a known format, or needs --encoding")
    return head.removesuffix("\n") + "\n"


def _sniff(head: str, expected: Collection[str]) -> str:
    lines = [line for line in head.replace("\0", "").split("\n") if line.strip()][:SAMPLE_ROWS]
    if not lines or (len(expected) and fold(lines[0].strip('"')) in map(fold, expected)
                     and not _is_title(lines, expected)):  # fmt: skip
        return NO_SEPARATOR
    # Titles lie at the top, so a long file is judged by later lines.
    body = lines[-_SNIFFED_LINES:]
    sample = "\n".join(body)[:_SNIFFED_CHARACTERS]
    lower = "\n".join(body[len(body) // 2 :])
    # Commas that lie only between digits are decimal marks, if something else parts every line.
    others = [mark for mark in ";\t|" if all(mark in line for line in lower.split("\n"))]
    possible = others if others and not re.search(r"\D,|,\D", lower) else [",", ";", "\t", "|"]
    found = possible[0]
    with suppress(clevercsv.Error):
        if dialect := clevercsv.Detector().detect(sample, delimiters=possible):
            found = dialect.delimiter or NO_SEPARATOR
    if found == "\t" and _is_aligned(lines[0], lower.split("\n")):
        return " "
    spaced = _single_spaced(lower.encode()).decode()
    for separator, text in ((found, lower), (found, sample), (" ", spaced)):
        rows = [row for _, row in _rows(text, separator, False, 1, strict=False)]
        # Aligned text may have a tab here and there, which splits only some of its lines.
        if sum(len(row) > 1 for row in rows) > len(rows) / 2:
            return separator
    return NO_SEPARATOR


def _is_aligned(first: str, lines: Sequence[str]) -> bool:
    """Whether text with tabs in it is aligned with spaces too, which part more of its columns."""
    cells = [cell.strip() for line in lines for cell in line.split("\t") if '"' not in cell]
    text = pl.Series([cell for cell in cells if " " in cell], dtype=pl.String)
    text = text.filter(~numbers.looks_numeric(text, any_unit=True) & ~times.looks_dated(text))
    spaced = _single_spaced("\n".join([first, *lines]).encode()).decode()
    widths = {len(row) for _, row in _rows(spaced, " ", False, 1, strict=False)}
    padded = text.str.contains(r"[0-9] {2,}\S|\S {2,}[-+]?[0-9]").sum()
    numeric = text.str.contains(r"^[-+.,0-9eE ]+$").sum()
    return bool(max(padded, numeric * (len(widths) == 1)) > len(lines) / 2)


def _is_padded(head: str, separator: str) -> bool:
    """Whether a space comes between a separator and a quote, other than inside a quoted cell."""
    quoted = rf'(?<![^{re.escape(separator)}\n])"[^"]*+(?:""[^"]*+)*+"'
    return f'{separator} "' in re.sub(quoted, "x", head)


def _is_title(lines: list[str], expected: Collection[str]) -> bool:
    """Whether a first line that is one expected name is followed by a real header."""
    return any(fold(lines[0]) in fold(line) for line in lines[1:4])


def _rows(
    text: str, separator: str, padded: bool, line: int, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """Each row with the number of its first line."""
    lines = [*io.StringIO(text, newline="\n")]
    # The added line is a row of its own unless a quote was left open.
    reader = csv.reader([*lines, "\n"], delimiter=separator, skipinitialspace=padded)
    start, previous = line, None
    try:
        for row in reader:
            if previous:
                yield previous
            previous, start = (start, row), line + reader.line_num
            if strict and start - previous[0] > 1:
                _refuse_stray_quote(
                    row, lines[previous[0] - line : start - line], separator, previous[0]
                )
    except csv.Error:
        raise InvalidInput(f"line {start}: a cell is too long; is a quote left open?") from None
    if previous and previous[1]:
        if strict:
            raise InvalidInput(f"line {previous[0]}: a quote is opened and never closed")
        yield previous


def _refuse_stray_quote(row: Row, lines: Sequence[str], separator: str, line: int) -> None:
    """A ditto or inch mark can pair with a later one, and take the rows between into one cell."""
    numeric = [at for at, cell in enumerate(row) if _FIGURES.fullmatch(cell)]
    split = [text.split(separator) for text in lines if text.strip()]

    def is_row(cells: Row) -> bool:
        if len(cells) != len(row):
            return False
        filled = [cells[at] for at in numeric if cells[at].strip()]
        return bool(filled) and all(map(_FIGURES.fullmatch, filled))

    if sum(map(is_row, split)) > 0.8 * len(split):
        raise InvalidInput(
            f"line {line}: a quote joins {len(lines):,} lines into one row, but each looks like "
            "a row of its own; remove the stray quote"
        )


def _last_row_end(data: bytes, separator: str) -> int:
    """Where the last whole row ends, which is at no line break inside quotes."""
    end = data.rfind(b"\n") + 1
    if b'"' not in data:
        return end
    # A quote opens a cell only at its start: elsewhere it is text, as in 5" disk.
    gap = re.escape(separator.encode())
    cell = rb' *+(?:"[^"]*+(?:""[^"]*+)*+"[^%b\n]*+|(?!")[^%b\n]*+)' % (gap, gap)
    last_quote = data.rfind(b'"', 0, end)
    line = data[data.rfind(b"\n", 0, max(last_quote, 0)) + 1 : last_quote + 2]
    # An opening quote follows a separator, so the last quote closes a cell if it follows text.
    if re.search(rb'[^%b\n" ]"[%b\n]\Z' % (gap, gap), line):
        return end
    rows = re.match(rb"(?:%b(?:%b%b)*+\n)*+" % (cell, gap, cell), data)
    return rows.end() if rows else 0


def _single_spaced(data: bytes) -> bytes:
    text = pl.Series([data.decode()]).str.replace_all(r"(?m)^[ \t]+|[ \t]+$", "")
    if b'"' in data:
        text = text.str.replace_all(r'("[^"\n]*"|[^ \t\n])[ \t]+', "$1 ")
    else:
        text = text.str.replace_all(r"[ \t]{2,}|\t", " ")
    return str(text[0]).encode()


def _below(data: bytes, lines: int) -> bytes:
    parts = data.split(b"\n", lines)
    return parts[-1] if len(parts) > lines else b""
