"""A text file as blocks of UTF-8 with plain line ends, whatever it was saved as."""

import codecs
import gzip
import zlib
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

import charset_normalizer
import numpy as np

from mlpserve.errors import InvalidInput

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_ASCII = bytes(range(128))
_HIGH = bytes(range(128, 256))
_SAMPLE_BYTES = 1 << 16
_CACHED_BYTES = 1 << 19


def blocks(path: Path, encoding: str | None, size: int) -> Iterator[tuple[bytes, float]]:
    """Blocks of about `size` bytes, each with the share of the file that has been read."""
    total, lines, held = path.stat().st_size, 1, b""
    decoder = codecs.getincrementaldecoder(encoding)() if encoding else None
    with path.open("rb") as stored:
        packed = stored.peek(2).startswith(b"\x1f\x8b")
        with gzip.open(stored) if packed else nullcontext(stored) as file:
            while True:
                try:
                    raw = file.read(size) + file.readline(_SAMPLE_BYTES)
                except (OSError, EOFError, zlib.error) as error:
                    raise InvalidInput(f"it is damaged or cut short: {error}") from None
                # ASCII reads the same in each encoding, so the first other byte settles which.
                if decoder is None and not raw.isascii():
                    encoding = _detect(raw)
                    decoder = codecs.getincrementaldecoder(encoding)()
                try:
                    block = decoder.decode(raw, final=not raw).encode() if decoder else raw
                except UnicodeError as error:
                    line = lines + raw[: getattr(error, "start", 0)].count(b"\n")
                    raise InvalidInput(
                        f"line {line} is not {encoding} text; --encoding names another encoding"
                    ) from None
                if not raw:
                    return
                block = held + block if held else block.removeprefix(codecs.BOM_UTF8)
                block, held = _plain_ends(block)
                lines += occurrences(block, "\n")
                yield block, stored.tell() / total


def occurrences(data: bytes, character: str) -> int:
    """Several times as fast as `bytes.count`, and without the GIL."""
    cells, code = np.frombuffer(data, dtype=np.uint8), ord(character)
    starts = range(0, len(cells), _CACHED_BYTES)
    return sum(int(np.count_nonzero(cells[at : at + _CACHED_BYTES] == code)) for at in starts)


def _detect(raw: bytes) -> str:
    sample = raw.lstrip(_ASCII)[:_SAMPLE_BYTES]
    if len(sample) == _SAMPLE_BYTES and not raw.startswith((codecs.BOM_LE, codecs.BOM_BE)):
        sample = sample.rstrip(_HIGH)  # a character may have been cut in two
    # No threshold: a table's punctuation counts as "mess", and any reading is then refused.
    found = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, threshold=float("inf"))
    possible = {name for match in found for name in match.could_be_from_charset}
    return next((name for name in _ENCODINGS if name in possible), _ENCODINGS[0])


def _plain_ends(block: bytes) -> tuple[bytes, bytes]:
    """The block, and a last carriage return to hold back in case a line feed follows."""
    if b"\r" not in block:
        return block, b""
    held = b"\r" if block.endswith(b"\r") else b""
    return block.removesuffix(held).replace(b"\r\n", b"\n").replace(b"\r", b"\n"), held
