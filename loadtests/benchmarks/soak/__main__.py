"""Put a real server through rollouts, shutdown, overload, abuse and faults.

It exits 1 if a claim fails. Every load goes to the script's own server on loopback, and is
bounded in count and time.
"""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

from . import abuse, drift, lifecycle, overload, surroundings

SCENARIOS = {
    "rollouts": lifecycle.rollouts,
    "sigterm": lifecycle.sigterm,
    "kill": lifecycle.killed_worker,
    "overload": overload.five_times,
    "overload-one-core": partial(overload.five_times, one_core=True),
    "abuse": abuse.under_a_memory_cap,
    "blocked-log": surroundings.blocked_log,
    "hung-read": surroundings.hung_read,
    "rotation": surroundings.rotation,
    "drift": drift.shifted_feature,
}


def main() -> int:
    parser = argparse.ArgumentParser("python -m loadtests.benchmarks.soak", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SCENARIOS, default=[*SCENARIOS])
    options = parser.parse_args()
    failed = False
    for name in options.only:
        print(name)
        with tempfile.TemporaryDirectory() as models:
            for held, finding in SCENARIOS[name](Path(models)):
                print(f"  {'ok' if held else 'FAILED':6} {finding}", flush=True)
                failed |= not held
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
