"""Writing a table chunk by chunk, to a file that appears only when it is complete."""

import csv
import gzip
import io
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal, Self

import polars as pl

from mlpserve.base.atomic_write import replacing, writing_to
from mlpserve.errors import InvalidInput, quote
from mlpserve.tables.formats import parquet
from mlpserve.tables.table import Table

Chunk = bytes | pl.DataFrame
Kind = Literal["csv", "tsv", "jsonl", "parquet"]

_KINDS: dict[str, Kind] = {
    "": "csv",
    ".csv": "csv",
    ".txt": "csv",
    ".out": "csv",
    ".tsv": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
}
_SEPARATORS = {"csv": ",", "tsv": "\t"}
_FORMULA = r"^(?:[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])"
_NUMBER = r"^[-+]?[0-9]*\.?[0-9]+(?:[eE][-+]?[0-9]+)?$"
_STDOUT = 1


@dataclass(frozen=True)
class Format:
    """The shape of an output: the first input's columns, then some added ones."""

    kind: Kind
    packed: bool  # with gzip
    own: dict[str, pl.DataType]
    added: dict[str, pl.DataType]
    header: tuple[str, ...]

    @classmethod
    def of(cls, path: Path | None, first: Table, added: dict[str, pl.DataType]) -> Self:
        name = "" if path is None else path.name.lower()
        kind = _KINDS.get(Path(name.removesuffix(".gz")).suffix)
        if kind is None or (kind == "parquet" and name.endswith(".gz")):
            raise InvalidInput(
                f"cannot write to {path}: its name must end in .csv, .tsv or .jsonl, with or "
                "without .gz, or in .parquet"
            )
        header = first.written if first.has_header else first.names
        if kind not in _SEPARATORS:
            distinct = all(header) and len({*header, *added}) == len(header) + len(added)
            header = header if distinct else first.names
        elif first.separator is None:
            header = _inert(pl.Series(header)).to_list()
        return cls(kind, name.endswith(".gz"), dict(first.frame.schema), added, (*header, *added))

    def start(self) -> bytes:
        line = io.StringIO()
        if self.kind in _SEPARATORS:
            csv.writer(line, delimiter=_SEPARATORS[self.kind], lineterminator="\n").writerow(
                self.header
            )
        return self._pack(line.getvalue().encode())

    def chunk(self, table: Table, added: Sequence[pl.Series]) -> Chunk:
        """Any thread or machine may make a chunk; only writing them must be in order."""
        own = self._own_columns(table)
        if self.kind != "parquet":
            own = [*map(_plain, own)]
        if self.kind in _SEPARATORS:
            if table.separator is None:
                own = [_inert(_flat(column)) for column in own]
            frame = pl.DataFrame(
                dict(zip([*self.own, *self.added], [*own, *map(_inert, added)], strict=True))
            )
        else:
            frame = pl.DataFrame(dict(zip(self.header, [*own, *added], strict=True)))
        if self.kind == "parquet":
            return frame
        buffer = io.BytesIO()
        if self.kind == "jsonl":
            frame.write_ndjson(buffer)
        else:
            frame.write_csv(buffer, include_header=False, separator=_SEPARATORS[self.kind])
        return self._pack(buffer.getvalue())

    def _pack(self, data: bytes) -> bytes:
        # Gzip members that follow one another are one gzip file.
        return gzip.compress(data, compresslevel=3, mtime=0) if self.packed else data

    def _own_columns(self, table: Table) -> list[pl.Series]:
        """In the first input's order and, for Parquet, its types."""
        columns = table.columns_like(self.own)
        if self.kind != "parquet":
            return columns
        return [_as_type(table, *pair) for pair in zip(columns, self.own.values(), strict=True)]


def format_suffix(name: str) -> str | None:
    """The end of a name that says which format it is, such as `.csv.gz`, if it has one."""
    suffix = Path(name.lower().removesuffix(".gz")).suffix
    return suffix + ".gz" * name.lower().endswith(".gz") if suffix and suffix in _KINDS else None


@contextmanager
def writing(path: Path | None, form: Format) -> Iterator[Callable[[Any], object]]:
    """Gives a function that writes the next chunk. With no path, the result goes to stdout."""
    with writing_to(path or "standard output"), _draft(path) as file:
        if form.kind == "parquet":
            kinds = [*form.own.values(), *form.added.values()]
            with parquet.writing(file, dict(zip(form.header, kinds, strict=True))) as write:
                yield write
        else:
            file.write(form.start())
            yield file.write


@contextmanager
def _draft(path: Path | None) -> Iterator[IO[bytes]]:
    """Nothing reaches `path`, be it a file or a pipe, unless the block ends well."""
    if path is not None and path.is_dir():
        raise InvalidInput(f"cannot write to {path}: it is a folder")
    if path is None or (path.exists() and not path.is_file()):  # such as a pipe
        with tempfile.TemporaryFile() as file:
            yield file
            file.seek(0)
            with open(path or _STDOUT, "wb", closefd=path is not None) as stream:
                shutil.copyfileobj(file, stream)
        return
    final = path.resolve()
    final.parent.mkdir(parents=True, exist_ok=True)
    with replacing(final) as draft:
        yield draft


def _inert(column: pl.Series) -> pl.Series:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return column
    text = column.cast(pl.String)
    risky = (text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)).fill_null(value=False)
    return ("'" + text).zip_with(risky, text) if risky.any() else text


def _plain(column: pl.Series) -> pl.Series:
    """For a format of text: bytes become hex, and a library's own type what it is stored as."""
    if isinstance(column.dtype, pl.BaseExtension):
        column = column.ext.storage()
    if column.dtype == pl.Binary:
        return column.bin.encode("hex")
    if column.dtype.is_nested() and "Binary" in repr(column.dtype):
        raise InvalidInput(f"the column {quote(column.name)} has bytes inside it; write Parquet")
    return column


def _flat(column: pl.Series) -> pl.Series:
    """CSV holds only single values: a list or a record becomes JSON."""
    if column.dtype == pl.Duration:
        return column.dt.to_string()
    if not column.dtype.is_nested():
        return column
    records = column.alias("v").to_frame().to_struct().struct.json_encode()
    return records.str.strip_prefix('{"v":').str.strip_suffix("}").replace("null", None)


def _as_type(table: Table, column: pl.Series, kind: pl.DataType) -> pl.Series:
    if column.dtype == kind:
        return column
    with suppress(pl.exceptions.PolarsError):
        if (cast := column.cast(kind)).cast(column.dtype).equals(column):
            return cast
    raise InvalidInput(
        f"{table.label}, column {quote(column.name)}: it holds {column.dtype}, but {kind} in the "
        "first file; write CSV, or score the files one by one"
    )
