"""What a server loses when it is killed, or stopped, under load."""

import random
import time
from collections.abc import Iterator
from pathlib import Path

from tests.support import bundles
from tests.support.recorded_traffic import RecordedTraffic
from tests.support.servers import Server

KILLS, STOPS = 20, 4


def at_random_moments(folder: Path) -> Iterator[str]:
    """Every server adds to the same folder. Half of them have two workers."""
    bundles.publish(folder / "models", "numeric")
    draw, records = random.Random(0), folder / f"records-{time.time_ns()}"
    for name, count in (("kill", KILLS), ("clean stop", STOPS)):
        losses = []
        for turn in range(count):
            with Server(folder / "models", records=records, workers=1 + turn % 2) as server:
                traffic = RecordedTraffic(server, "numeric")
                time.sleep(draw.uniform(1.5, 3.5))
                losses.append(traffic.end(records, kill=name == "kill"))
        yield (
            f"{count} times a {name}: of {sum(one.answered for one in losses):,} answered rows, "
            f"{sum(one.lost for one in losses):,} were lost, the oldest "
            f"{max(one.oldest for one in losses):.2f} s before the end; of "
            f"{sum(one.confirmed for one in losses):,} confirmed actual values, "
            f"{sum(one.lost_actuals for one in losses)} were lost"
        )
