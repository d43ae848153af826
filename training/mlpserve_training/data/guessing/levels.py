"""A category's levels, from cells that may spell one word in several letter cases."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from mlpserve.errors import quote
from mlpserve.features.encoded import UNSEEN, Coded
from mlpserve.features.kinds import Category
from mlpserve.features.spelling.words import caseless, truth

_LONGEST_CODE = 2  # in a column of such, as of AA, Aa and aa, case may be the meaning


def unified(coded: Coded) -> tuple[Coded, str]:
    """Each word in its commonest spelling, and a remark on any that had several."""
    spelt = [level for level in coded.values if isinstance(level, str)]
    # Such as True, yes and 1, which would otherwise be three levels.
    truths = len({*map(caseless, spelt)}) > 2 and None not in map(truth, spelt) and _has_word(spelt)
    if len({*map(caseless, spelt)}) == len(spelt) and not truths:
        return coded, ""
    rows: Counter[str] = Counter()
    counts = np.bincount(coded.codes, minlength=len(coded.values))
    for level, count in zip(coded.values, counts, strict=True):
        if isinstance(level, str):
            rows[level] += count
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for level in sorted(rows, key=lambda level: (-rows[level], level)):
        groups[str(truth(level)) if truths else caseless(level)].append(level)
    words = any(len(level) > _LONGEST_CODE for level in rows)
    usual: dict[object, str] = {}
    merged, apart = [], []
    for first, *others in groups.values():
        if others and (truths or (words and all(map(_plainly_cased, [first, *others])))):
            usual |= dict.fromkeys(others, first)
            merged += [f"{quote(other)} read as {quote(first)}" for other in others]
        else:
            apart += [f"{quote(first)} kept apart from {quote(other)}" for other in others]
    values = [usual.get(level, level) for level in coded.values]
    return Coded(values, coded.codes), _remark(merged) + _remark(apart)


def matched(coded: Coded, known: Category) -> Coded:
    """Each cell as the level that a served model would take it for, if there is one."""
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
