"""Builds features and encoded rows from columns, using only the training rows' statistics."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse

from mlpserve.features import calendar
from mlpserve.features.encoded import Matrix
from mlpserve.features.kinds import Category, Clock, Duration, Feature, Number, Text, Time
from mlpserve.features.kinds.text import terms as terms_of
from mlpserve.features.spelling import dates
from mlpserve.features.spelling.dates import DAY
from mlpserve_training.data import ridge
from mlpserve_training.data.column import Column
from mlpserve_training.data.split import Indices

# A word or a pooled level is listed in a bundle only if this many training rows hold it.
MIN_LEVEL_ROWS = 5
_MAX_LEVELS = 250_000
_MAX_TERMS = 20_000

_DIGITS = 5  # of a weight or an effect


@dataclass(frozen=True)
class EncodingTerms:
    """The sparse design matrix that target-encodes a text, a pooled category or a time's days."""

    terms: sparse.csr_array  # [rows, terms]
    names: Sequence[str] = ()


def encoding_terms(column: Column, rows: Indices) -> EncodingTerms | None:
    """Return the terms for target encoding, or None if the column does not need it."""
    if "holiday" in column.parts:
        assert column.values is not None
        seconds = column.array[rows]
        days, places = np.unique(np.nan_to_num(seconds) // DAY, return_inverse=True)
        keys = np.where(np.isnan(seconds)[:, None], -1, calendar.day_keys(days)[places])
        # The errors of one day's rows are correlated, so they count as little more than one row.
        size = (len(days) / len(rows)) ** 0.4
        return EncodingTerms(ridge.indicators(keys, calendar.DAY_KEYS, size))
    if not (column.pooled or column.role == "text"):
        return None
    codes = np.nan_to_num(column.array[rows], nan=-1).astype(np.int64)
    counts = np.bincount(codes[codes >= 0], minlength=len(column.levels))
    if column.role == "text":
        vocabulary, occurrences = _term_matrix(column.levels)
        kept = _commonest(counts @ occurrences, _MAX_TERMS)
        by_level = occurrences[:, kept]
        sizes = np.maximum(by_level.sum(axis=1), 1) ** -0.5
        by_row = ridge.indicators(codes[:, None], len(counts), sizes[codes, None]) @ by_level
        return EncodingTerms(by_row, [vocabulary[at] for at in kept])
    kept = _commonest(counts, _MAX_LEVELS)
    ranks = np.full(len(counts) + 1, -1)
    ranks[kept] = np.arange(len(kept))
    terms = ridge.indicators(ranks[codes, None], max(len(kept), 1))
    return EncodingTerms(terms, [column.levels[at] for at in kept])


def ordinary_terms(column: Column, rows: Indices) -> sparse.csr_array | None:
    """Return a column's terms in the additive model, or None if it is wholly target-encoded."""
    values = column.array[rows]
    if column.role == "time":
        parts = [part for part in column.parts if part != "holiday"]
        found = calendar.parts_of(values, parts, np.zeros(0)).T
        splines = [ridge.linear_spline(part, 13) for part in found]
        return sparse.hstack(splines, "csr") if parts else None
    if column.role == "text" or column.pooled:
        return None
    return (ridge.one_hot if column.role == "category" else ridge.linear_spline)(values)


def feature_of(
    column: Column,
    rows: Indices,
    nullable: bool,
    effects: tuple[EncodingTerms, Matrix] | None,
    marker_words: Sequence[str] = (),
) -> Feature:
    """Build a feature. `effects` holds its encoding terms and their coefficients, if it has any."""
    values = column.values
    assert values is not None
    common: dict[str, Any] = {"name": column.name, "nullable": nullable}
    seen = column.array[rows]
    seen = seen[~np.isnan(seen)]
    span, spelling = (float(seen.min()), float(seen.max())), values.spelling
    names, weights = (effects[0].names, effects[1].round(_DIGITS).tolist()) if effects else ((), [])
    match column.role:
        case "text":
            known = dict(zip(names, weights, strict=True))
            return Text(name=column.name, nullable=True, weights=known, markers=column.markers)
        case "category":
            present = (column.levels[at] for at in np.flatnonzero(np.bincount(seen.astype(int))))
            levels = tuple(names or present)
            return Category(**common, levels=levels, markers=column.markers, effects=weights)
        case "time":
            if effects:  # The graph only sums these, so they include the terms' scale.
                weights = (effects[1] * effects[0].terms.max()).round(_DIGITS).tolist()
            common |= {"written": spelling, "latest": span[1] if "trend" in column.parts else None}
            utc = values.offsets is not None
            markers = tuple(map(dates.iso_day, values.markers))
            return Time(**common, parts=column.parts, utc=utc, day_effects=weights, markers=markers)
        case "clock":
            return Clock(**common)
        case "duration":
            return Duration(**common, seen=span, minutes_first=bool(spelling))
    words = [word for word in marker_words if not word.lstrip("-")[:1].isdigit()]
    common |= {"decimal": spelling, "marker_words": words if spelling and nullable else ()}
    return Number(
        **common,
        seen=span,
        of_time=column.of_time,
        markers=values.markers,
        flag=bool(np.isin(seen, (0, 1)).all()),
        unit=values.unit,
        other_units=values.other_units,
    )


def encode(feature: Feature, column: Column, rows: Indices) -> Matrix:
    """Encode these rows of the column as the validator would."""
    assert column.values is not None
    if not column.levels:
        return (column.array if feature.may_assume else column.values.array)[rows]
    codes = np.nan_to_num(column.array[rows], nan=-1).astype(np.int64)
    used, places = np.unique(codes, return_inverse=True)
    encoded = [feature.encode(column.levels[at]) if at >= 0 else np.nan for at in used]
    return np.array(encoded)[places]


def _commonest(counts: np.ndarray, most: int) -> Indices:
    order = np.argsort(-counts, kind="stable")[:most]
    return np.asarray(order[counts[order] >= MIN_LEVEL_ROWS])


@lru_cache(maxsize=16)
def _term_matrix(texts: tuple[str, ...]) -> tuple[list[str], sparse.csr_array]:
    """Return the vocabulary, and the binary document-term matrix `[texts, terms]`."""
    index: dict[str, int] = {}
    places, starts = [], [0]
    for text in texts:
        places += [index.setdefault(term, len(index)) for term in sorted(terms_of(text))]
        starts.append(len(places))
    occurrences = sparse.csr_array((np.ones(len(places)), places, starts), (len(texts), len(index)))
    return [*index], occurrences
