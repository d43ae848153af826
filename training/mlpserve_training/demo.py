"""The project's own simulation of a small wind farm, for `mlpserve demo`. No turbine is real."""

from pathlib import Path

import numpy as np
import polars as pl

ROWS = 3000
# Each turbine's rated power in kW, and the speed in m/s at which it gives half of that.
TURBINES = {"coastal": (2000, 8.5), "hilltop": (2300, 9.0), "inland": (1500, 8.0)}

_CUT_IN = 3.0
_STANDARD_DENSITY = 1.225  # kg/m³


def write_wind_table(path: Path, rows: int = ROWS, seed: int = 0) -> None:
    """Write a CSV of `speed`, `air_density` (with a few empty cells), `turbine` and `power`."""
    random = np.random.default_rng(seed)
    speed = np.minimum(9.5 * random.weibull(2, rows), 25).round(2)
    density = random.normal(_STANDARD_DENSITY, 0.04, rows).round(3)
    turbine = random.integers(len(TURBINES), size=rows)
    rated, halfway = np.array([*TURBINES.values()])[turbine].T
    # The wind's power goes with density times speed cubed, so denser air acts as faster air.
    effective = speed * np.cbrt(density / _STANDARD_DENSITY)
    load = np.where(speed < _CUT_IN, 0, 1 / (1 + np.exp(-0.75 * (effective - halfway))))
    # Gusts matter most on the steep part of the curve.
    noise = random.normal(size=rows) * (0.004 + 0.12 * load * (1 - load))
    density[random.random(rows) < 0.01] = np.nan
    columns = {
        "speed": speed,
        "air_density": density,
        "turbine": np.array([*TURBINES])[turbine],
        "power": (rated * np.maximum(load + noise, 0)).round(1),
    }
    pl.DataFrame(columns, nan_to_null=True).write_csv(path)
