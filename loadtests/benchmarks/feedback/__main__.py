"""Measure recording, live accuracy, recalibration and explanations.

Every load goes to the script's own server on loopback, and is bounded in count and time.
`throughput` needs wrk. `explanations` needs shap, which mlpserve does not depend on.
"""

import argparse
import tempfile
from pathlib import Path

from . import explanations, kills, load, simulations

MEASUREMENTS = {
    "throughput": load.throughput,
    "large": load.accuracy_over_ten_million_rows,
    "kills": kills.at_random_moments,
    "detection": simulations.detection,
    "coverage": simulations.coverage,
    "explanations": explanations.against_shap,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m loadtests.benchmarks.feedback", description=__doc__)
    parser.add_argument("measurement", nargs="+", choices=MEASUREMENTS)
    parser.add_argument(
        "--keep", type=Path, help="A folder that keeps models and records for reuse."
    )
    options = parser.parse_args()
    for name in options.measurement:
        print(name)
        with tempfile.TemporaryDirectory() as scratch:
            (folder := (options.keep or Path(scratch)) / name).mkdir(parents=True, exist_ok=True)
            for finding in MEASUREMENTS[name](folder):
                print(f"  {finding}", flush=True)


if __name__ == "__main__":
    main()
