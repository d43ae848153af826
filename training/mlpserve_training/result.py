"""What a training run returns. Imports no TensorFlow."""

import html
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlpserve.base.formatting import counted
from mlpserve.bundles.bundle import REPORT
from mlpserve.bundles.manifest import Bound
from mlpserve.bundles.report_version import with_version
from mlpserve.features.kinds import Feature
from mlpserve.scoring.scores import in_brief


@dataclass(frozen=True, repr=False)
class Trained:
    """A published bundle. It is path-like, so `mlpserve.load` accepts it."""

    name: str
    version: str
    path: Path
    rows: int  # read from the table
    features: tuple[Feature, ...]
    # The keys are "train", "validation" and "test", and also "baselines" and "intervals".
    metrics: dict[str, Any]
    verdict: str  # how it compares with the best baseline
    cautions: tuple[str, ...]  # what to know before trusting the scores
    # If true, the published model was refitted with the test rows, after it was scored.
    refitted: bool
    bounds: tuple[Bound, ...]  # on the predictions, as inferred from the target
    useless: bool  # no better than the mean, so it does not go live by itself
    live: bool
    # If this version is not live, these say how it would break the live one's callers.
    breaks: tuple[str, ...]

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        state = "live" if self.live else "not live"
        lines = [
            f"{self.name}:{self.version} ({state}) at {self.path}",
            f"{counted(self.rows, 'row')}, {counted(len(self.features), 'feature')}",
        ]
        for part in ("test", "validation", "train"):
            if (found := self.metrics.get(part)) and found["rmse"] is not None:
                lines.append(f"{part}: {in_brief(found)}")
                break
        return "\n  ".join(dict.fromkeys([*lines, self.verdict, *self.cautions, *self.breaks]))

    def _repr_html_(self) -> str | None:
        """Show the report in a notebook, in an iframe so that its styles stay out of the page."""
        try:
            report = with_version((self.path / REPORT).read_bytes(), self.version).decode()
        except OSError:
            return None  # The notebook shows the plain text instead.
        return (
            f"<pre>{html.escape(repr(self))}</pre>"
            f'<iframe title="Training report" sandbox srcdoc="{html.escape(report)}" '
            'style="width: 100%; height: 40em; border: 0"></iframe>'
        )
