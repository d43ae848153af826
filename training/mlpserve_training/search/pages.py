"""Writing a leaderboard as JSON records, as a CSV file and as an HTML page."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mlpserve.charts.axis import Axis
from mlpserve.charts.chart import Chart, Series
from mlpserve.charts.page import render_page
from mlpserve.features.encoded import Matrix
from mlpserve_training.search.heat_maps import heat_maps
from mlpserve_training.search.outcome import Journal
from mlpserve_training.search.ranking import STANDARD_ERRORS, Leaderboard, RankedCandidate

_LISTED = 30
# The chart reaches this many times as far above the median error as the best lies below it,
# and at least this share above the median. A candidate beyond that would squash the rest.
_FAR = 4
_NEAR = 0.05


def record(board: Leaderboard, rank: int) -> dict[str, Any]:
    """Describe the candidate of the given rank, which counts from 1."""
    entry = board.entries[rank - 1]
    return {
        "rank": rank,
        "widths": entry.candidate.widths,
        "activations": entry.candidate.activations,
        "rate": entry.candidate.rate,
        "parameters": entry.parameters,
        "epoch": entry.epoch if entry.scores else None,
        "validation_rmse": entry.scores.get("rmse"),
        "validation_mae": entry.scores.get("mae"),
        "within_noise": entry.within_noise,
        "diverged": not entry.scores,
    }


def write_leaderboard(journal: Journal, board: Leaderboard) -> Path:
    records = [record(board, rank) for rank in range(1, len(board.entries) + 1)]
    table = io.StringIO()
    writer = csv.DictWriter(table, records[0], lineterminator="\n")
    writer.writeheader()
    for row in records:
        writer.writerow(row | {k: " ".join(map(str, row[k])) for k in ("widths", "activations")})
    return journal.save("leaderboard.csv", table.getvalue())


def write_page(
    journal: Journal, name: str, board: Leaderboard, purpose: Sequence[str], command: str
) -> Path:
    """The page ends with the lines of `purpose`, and then `command`."""
    page = render_page(
        "mlpserve_training.search",
        "search.html.jinja",
        name=name,
        board=board,
        listed=board.leaders(_LISTED),
        maps=heat_maps(board),
        chart=_error_against_size(board),
        standard_errors=STANDARD_ERRORS,
        purpose=purpose,
        command=command,
    )
    return journal.save("search.html", page)


def _error_against_size(board: Leaderboard) -> Chart:
    def points(entries: Sequence[RankedCandidate]) -> tuple[Matrix, Matrix]:
        sizes = np.array([entry.parameters for entry in entries], dtype=np.float64)
        return sizes, np.array([entry.scores[board.score] for entry in entries])

    finite = [entry for entry in board.entries if entry.scores]
    median, best = float(np.median(points(finite)[1])), board.best.scores[board.score]
    ceiling = median + max(_FAR * (median - best), _NEAR * median)
    ceiling = max(ceiling, board.smallest.scores[board.score])
    shown = [entry for entry in finite if entry.scores[board.score] <= ceiling]
    sizes, errors = points(sorted(shown, key=lambda entry: entry.parameters))
    steps = sizes.repeat(2)[1:], np.minimum.accumulate(errors).repeat(2)[:-1]
    series = [
        Series("line", "guide", *steps, "best up to this size"),
        Series("dots", "guide", *points([e for e in shown if not e.within_noise]), "worse"),
        Series("dots", "main", *points([e for e in shown if e.within_noise]), "within noise"),
        Series("dots", "second", *points([board.smallest]), "smallest within noise"),
        Series("dots", "ink", *points([board.best]), "best"),
    ]
    caption = "Each dot is a candidate."
    if hidden := len(board.entries) - len(shown):
        caption += f" Left out: {hidden:,} that diverged or were far worse than the rest."
    x_axis = Axis.over("parameters, log scale", sizes, log=True)
    y_axis = Axis.over(f"validation {board.score.upper()}", errors)
    return Chart("Error against size", caption, x_axis, y_axis, series)
