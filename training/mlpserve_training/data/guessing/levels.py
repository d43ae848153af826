"""Merges a category's levels where they are one word in several letter cases."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from mlpserve.errors import quote
from mlpserve.features.encoded import UNSEEN, Coded
from mlpserve.features.kinds import Category
from mlpserve.features.spelling.words import caseless, truth

_LONGEST_CODE = 2  # Among codes this short, such as AA, Aa and aa, case may matter.


def merge_spellings(coded: Coded) -> tuple[Coded, str]:
    """Replace each level with its commonest spelling, and return a remark on what was merged."""
    spelt = [level for level in coded.values if isinstance(level, str)]
    # True, yes and 1 would otherwise be three levels.
    boolean = (
        len({*map(caseless, spelt)}) > 2 and None not in map(truth, spelt) and _has_word(spelt)
    )
    if len({*map(caseless, spelt)}) == len(spelt) and not boolean:
        return coded, ""
    rows: Counter[str] = Counter()
    counts = np.bincount(coded.codes, minlength=len(coded.values))
    for level, count in zip(coded.values, counts, strict=True):
        if isinstance(level, str):
            rows[level] += count
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for level in sorted(rows, key=lambda level: (-rows[level], level)):
        groups[str(truth(level)) if boolean else caseless(level)].append(level)
    words = any(len(level) > _LONGEST_CODE for level in rows)
    usual: dict[object, str] = {}
    merged, apart = [], []
    for first, *others in groups.values():
        if others and (boolean or (words and all(map(_plainly_cased, [first, *others])))):
            usual |= dict.fromkeys(others, first)
            merged += [f"{quote(other)} read as {quote(first)}" for other in others]
        else:
            apart += [f"{quote(first)} kept apart from {quote(other)}" for other in others]
    values = [usual.get(level, level) for level in coded.values]
    return Coded(values, coded.codes), _remark(merged) + _remark(apart)


def match_levels(coded: Coded, known: Category) -> Coded:
    """Replace each cell with the known level that a served model would match it to, if any."""
    codes = [known.encode(level) if isinstance(level, str) else UNSEEN for level in coded.values]
    values = [
        level if code == UNSEEN else known.levels[int(code)]
        for level, code in zip(coded.values, codes, strict=True)
    ]
    return Coded(values, coded.codes)


def _has_word(levels: Sequence[str]) -> bool:
    return any(level.isalpha() and len(level) > 1 for level in levels)


def _plainly_cased(text: str) -> bool:
    return " " in text or text in (text.lower(), text.upper(), text.title(), text.capitalize())


def _remark(cases: Sequence[str]) -> str:
    more = f" (and {len(cases) - 1:,} more)" if cases[1:] else ""
    return f", with {min(cases)}{more}" if cases else ""
