"""Each peer's settings for each load: a search one knob at a time, and the file of its results."""

import json
import sys
from pathlib import Path
from typing import Any

from .cells import EMPTY, LAUNCH, Cell
from .fleet import Failed, Fleet
from .measuring import Trial
from .recipes import Settings

_FILE = Path(__file__).with_name("settings.json")


def knobs(server: str, cell: Cell) -> dict[str, list[Any]]:
    """The values to try; the search starts from the first of each."""
    count = cell.in_flight
    batches = [*dict.fromkeys(max(1, count * quarters // 4) for quarters in (2, 1, 3, 4))]
    # SCHED_BATCH stops a waking thread from pre-empting the running one: a gain on one core.
    policy = {"sched_batch": [True, False]}
    alone = count == 1
    choices: dict[str, dict[str, list[Any]]] = {
        "mosec": {"batch": batches, **policy, "workers": [1] if alone else [1, 2]},
        "triton": {
            "delay_us": [None, 0] if alone else [0, 500] if cell.rows == 1 else [0, None],
            **policy,
            "http_threads": [1, 8] if cell.rest else [1],
            "instances": [1] if alone or cell.dialect == "stream" else [1, 2],
        },
        "mlserver": {"batch": [1] if cell.rows > 1 else sorted({1, batches[0]}), **policy},
        "litserve": {"batch": batches[:1], "fast_queue": [True, False], **policy},
        EMPTY: policy,
    }
    return choices.get(server, {})


def settings_for(server: str, cell: Cell) -> Settings:
    load = "small-64" if cell.name == LAUNCH else cell.load
    return _first(server, cell) | _stored().get(server, {}).get(load, {})


def tune(fleet: Fleet, server: str, cell: Cell, seconds: float) -> None:
    if cell.name == LAUNCH or not knobs(server, cell):
        return

    def rate(settings: Settings) -> float:
        try:
            found = Trial(fleet, server, cell, settings).run(seconds)["rate"]
        except Failed as error:
            print(error, file=sys.stderr)
            return 0
        print(f"{cell.name:16} {server:12} {found:9,.0f}/s  {settings}", file=sys.stderr)
        return found

    best = settings_for(server, cell)
    highest = rate(best)
    for knob, values in knobs(server, cell).items():
        for other in [best | {knob: value} for value in values if value != best[knob]]:
            if (found := rate(other)) > highest:
                best, highest = other, found
    stored = _stored()
    stored.setdefault(server, {})[cell.load] = best
    _FILE.write_text(json.dumps(stored, indent=1, sort_keys=True) + "\n")


def _first(server: str, cell: Cell) -> Settings:
    return {knob: values[0] for knob, values in knobs(server, cell).items()}


def _stored() -> dict[str, dict[str, Settings]]:
    stored: dict[str, dict[str, Settings]] = json.loads(_FILE.read_text())
    return stored
