"""Ranking candidates on their validation errors, with a paired test against the best."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mlpserve.errors import TrainingFailed
from mlpserve.features.encoded import Matrix
from mlpserve_training.search.groups import Group
from mlpserve_training.search.outcome import Outcome
from mlpserve_training.search.plan import Search
from mlpserve_training.search.space import Candidate, Score

STANDARD_ERRORS = 2


@dataclass(frozen=True)
class RankedCandidate:
    candidate: Candidate
    parameters: int
    epoch: int  # The weights of this epoch were kept.
    scores: dict[Score, float]  # These are validation scores, or empty if it diverged.
    within_noise: bool  # It is not significantly worse than the best.


@dataclass(frozen=True)
class Leaderboard:
    entries: Sequence[RankedCandidate]  # The best comes first, and diverged candidates last.
    score: Score
    rows: int  # This counts the validation rows.

    @property
    def best(self) -> RankedCandidate:
        return self.entries[0]

    @property
    def smallest(self) -> RankedCandidate:
        """The candidate with the fewest parameters among those within noise of the best."""
        return min((e for e in self.entries if e.within_noise), key=lambda e: e.parameters)

    def leaders(self, count: int) -> list[tuple[int, RankedCandidate, str]]:
        """List the top `count` and the smallest within noise, each with its rank and a remark."""
        found, smallest = [], self.smallest
        for rank, entry in enumerate(self.entries, 1):
            remarks = {
                "best": rank == 1,
                "smallest within noise": entry is smallest,
                "within noise": entry.within_noise,
                "diverged": not entry.scores,
                "": True,
            }
            if rank <= count or entry is smallest:
                found.append((rank, entry, next(text for text, so in remarks.items() if so)))
        return found


def rank(search: Search, groups: Sequence[Group], read: Callable[[Group], Outcome]) -> Leaderboard:
    """Rank in two passes that read one outcome at a time, so that little memory is needed."""
    power = 2 if search.score == "rmse" else 1

    weights = search.job.dataset.train.weights

    def losses(outcome: Outcome, power: int = power) -> Matrix:
        found: Matrix = np.abs(outcome.errors.astype(np.float64)) ** power
        if weights is not None:
            found *= weights[outcome.rows] / weights[outcome.rows].mean()
        return np.where(np.isfinite(found), found, np.nan)

    best: Matrix | None = None
    for group in groups:
        for row in losses(read(group)):
            if row.mean() < (np.inf if best is None else best.mean()):
                best = row.copy()
    if best is None:
        raise TrainingFailed(
            "no candidate's loss stayed a finite number, so nothing was published; "
            "try lower rates, or scale the features and the target"
        )
    entries: dict[int, RankedCandidate] = {}
    for group in groups:
        outcome = read(group)
        _, clusters = np.unique(search.job.dataset.train.groups[outcome.rows], return_inverse=True)
        mae, mse = (losses(outcome, power).mean(axis=1) for power in (1, 2))
        for at, (index, row) in enumerate(zip(group, losses(outcome), strict=True)):
            finite = np.isfinite(row).all()
            scores: dict[Score, float] = {"rmse": float(mse[at]) ** 0.5, "mae": float(mae[at])}
            entries[index] = RankedCandidate(
                search.candidates[index],
                int(outcome.parameters[at]),
                int(outcome.epochs[at]),
                scores if finite else {},
                bool(finite) and within_noise(row - best, clusters),
            )
    ordered = sorted(
        (entries[index] for index in sorted(entries)),
        key=lambda entry: (entry.scores.get(search.score, np.inf), entry.parameters),
    )
    return Leaderboard(ordered, search.score, len(best))


def within_noise(differences: Matrix, clusters: NDArray[np.intp]) -> bool:
    """Test whether the mean paired loss difference is at most `STANDARD_ERRORS` standard errors.

    The standard error is cluster-robust, because rows such as duplicates are not independent.
    """
    sums = np.bincount(clusters, differences - differences.mean())
    variance = np.sum(sums**2) * len(sums) / max(len(sums) - 1, 1)
    return bool(differences.sum() <= STANDARD_ERRORS * np.sqrt(variance))
