"""Detects missing-value markers, such as -200 or 9999, which would be learnt as measurements."""

import re
from collections.abc import Collection, Mapping

import numpy as np

from mlpserve.errors import InvalidInput, quote
from mlpserve.features.encoded import Matrix

_NINES = re.compile(r"-?9{2,}(\.(9+|25))?|-32768|32767|65535|-2147483648|2147483647")
_ROUND = re.compile(r"-[1-9]00+")
_LISTED = 4


def refuse_markers(label: str, columns: Mapping[str, Matrix], real: Collection[float]) -> None:
    found: dict[float, dict[str, int]] = {}
    for name, values in columns.items():
        for marker, count in markers(values).items():
            if marker not in real:
                found.setdefault(marker, {})[name] = count
    if not found:
        return
    sentences = []
    for marker, counts in found.items():
        names = ", ".join(map(quote, [*counts][:_LISTED]))
        more = f" and {len(counts) - _LISTED} more columns" if len(counts) > _LISTED else ""
        sentences.append(
            f"{quote(marker)} looks like a marker for missing: it fills {sum(counts.values()):,} "
            f"cells of {names}{more}, far from every other value"
        )
    settle = [" ".join(f"--{o} {quote(m)}" for m in found) for o in ("missing", "not-missing")]
    raise InvalidInput(
        f"{label}: {'; '.join(sentences)}. Pass {settle[0]}, or {settle[1]} if it is real"
    )


def markers(values: Matrix) -> dict[float, int]:
    """Return a column's lowest or highest value, with its count, if it is clearly a marker."""
    found = {}
    for extreme in {float(np.fmin.reduce(values)), float(np.fmax.reduce(values))}:
        # A float32 column holds -999.9 as -999.900024.
        narrow = extreme % 1 and extreme == float(np.float32(extreme))
        marker = float(str(np.float32(extreme))) if narrow else extreme
        nines = _NINES.fullmatch(quote(marker))
        if not (nines or _ROUND.fullmatch(quote(marker))):
            continue
        count = int(np.count_nonzero(values == extreme))
        rest = np.unique(values[(values != extreme) & ~np.isnan(values)])
        if len(rest) < (2 if nines and extreme < 0 else 5):
            continue
        gap = np.abs(rest[[0, -1]] - extreme).min() / (rest[-1] - rest[0])
        alone_below_zero = extreme < 0 <= rest[0]
        if nines:
            clear = gap > 10 or (
                count >= 3 and (alone_below_zero or gap > (1 if extreme < 0 else 3))
            )
            # One 99 among small values is too often real to stop for.
            clear = clear and (count >= 3 or extreme != 99)
        else:
            clear = count >= 3 and gap > (0.1 if alone_below_zero else 1)
        if clear:
            found[marker] = count
    return found
