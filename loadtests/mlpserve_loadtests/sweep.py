"""Which rate a sweep tries next."""

from collections.abc import Mapping

_LADDER = (0.25, 0.5, 0.75, 1.0)  # of the closed loop's rate: these draw the curve
_PRECISION = 1.05
_MOST_STEPS = 12


def next_rate(ceiling: float, held: Mapping[float, bool]) -> float | None:
    """`held` says for each rate so far whether it stayed within the budget. None ends the sweep.

    A low rate that fails below one that holds met a hiccup, and does not bound the search.
    """
    if len(held) < len(_LADDER):
        return ceiling * _LADDER[len(held)]
    if len(held) >= _MOST_STEPS:
        return None
    low = max((rate for rate, good in held.items() if good), default=0)
    high = min((rate for rate in held if rate > low), default=None)
    if high is None:
        return low * 1.25
    return None if high <= low * _PRECISION else (low + high) / 2
