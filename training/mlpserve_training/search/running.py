"""Running a search, or resuming one that was interrupted."""

import threading
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from mlpserve.errors import InvalidInput
from mlpserve_training.search.groups import Group, divide
from mlpserve_training.search.outcome import Journal, Outcome
from mlpserve_training.search.plan import Search
from mlpserve_training.search.ranking import Leaderboard, rank


class Run:
    """One run of a search. It saves outcomes under `parent`, and reuses any that it finds."""

    def __init__(self, search: Search, parent: Path) -> None:
        self.search, self.journal = search, Journal(parent, search)
        self.groups = divide(search)
        self._waiting = [group for group in self.groups if self.journal.read(group) is None]
        self.resumed = len(search.candidates) - sum(map(len, self._waiting))

    def finish(
        self, ray: str | None = None, progress: Callable[[float], None] | None = None
    ) -> Leaderboard:
        """Train the remaining groups, locally or on the Ray cluster at the address `ray`."""
        shares = dict.fromkeys(self._waiting, 0.0)
        lock = threading.Lock()  # Local groups report progress from their own threads.

        def advance(group: Group, share: float) -> None:
            with lock:
                shares[group] = share
                if progress:
                    progress(sum(shares.values()) / len(shares))

        if self._waiting:
            self.journal.create()
            if ray is None:
                from mlpserve_training.search.training import train_locally

                outcomes = train_locally(self.search, self._waiting, advance)
            else:
                from mlpserve_training.search.cluster import on_ray

                outcomes = on_ray(ray, self.search, self._waiting)
            with closing(outcomes):
                for group, outcome in outcomes:
                    self.journal.write(group, outcome)
                    advance(group, 1)
        return rank(self.search, self.groups, self._read)

    def _read(self, group: Group) -> Outcome:
        if outcome := self.journal.read(group):
            return outcome
        raise InvalidInput(f"{self.journal.folder} changed during the search; run it again")
