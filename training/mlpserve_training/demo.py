"""The project's own simulations for `mlpserve demo`: a wind farm, and rooms to let.

No turbine, room or price is real.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from mlpserve.bundles.bundle import Bundle
from mlpserve.features.examples import Example
from mlpserve.inference.predictor import Predictor
from mlpserve.records.actuals import store_actuals
from mlpserve.records.buffer import RowBuffer
from mlpserve.records.layout import ModelRecords
from mlpserve.records.segments import SegmentWriter, microseconds

ROWS = 3000
# Each turbine's rated power in kW, and the speed in m/s at which it gives half of that.
TURBINES = {"coastal": (2000, 8.5), "hilltop": (2300, 9.0), "inland": (1500, 8.0)}

_CUT_IN = 3.0
_STANDARD_DENSITY = 1.225  # kg/m³

EXAMPLE_ROOM: Example = {
    "night": "2025-07-19",
    "listing": "Bright loft with sea view",
    "district": "harbour",
    "guests": 2,
}
# The simulated history: its length, and how far prices have risen in its last days.
HISTORY_DAYS, RISEN_DAYS, RISE = 14, 4, 0.15

# What each district, and each phrase of a listing, multiplies a night's price by.
_DISTRICTS = {"harbour": 1.15, "old town": 1.25, "station": 0.85, "university": 0.95}
_PHRASES = (
    {"Bright": 1.05, "Cosy": 0.95, "Quiet": 1.0, "Simple": 0.85, "Luxury": 1.4, "Modern": 1.1},
    {"room": 0.7, "studio": 0.85, "flat": 1.0, "loft": 1.2, "cottage": 1.1, "penthouse": 1.6},
    {"with sea view": 1.3, "with balcony": 1.1, "with garden": 1.1, "with shared bath": 0.8, "": 1},
)
_FIRST_NIGHT, _NIGHTS = np.datetime64("2024-01-01"), 731
_DAILY_BOOKINGS = 80
_DAY = 86_400 * 10**6  # in microseconds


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


def write_rooms_table(path: Path, rows: int = ROWS, seed: int = 0) -> None:
    """Write a CSV of `night` (a date), `listing` (text), `district`, `guests` and `price`."""
    _bookings(rows, seed).sort("night").write_csv(path)


def record_history(bundle: Bundle, records: Path) -> int:
    """Record the rooms model's answers to made-up bookings, and their actual prices.

    They are dated over the last days, as if a server had answered them then. Returns their count.
    Raises `InvalidInput`, and writes nothing, if the bundle does not take a room's features.
    """
    predictor = Predictor(bundle, keep_sent=True)
    buffer, now = RowBuffer(bundle.version, bundle.manifest), microseconds()
    ids, prices = list[str](), list[float]()
    for days_ago in range(HISTORY_DAYS, 0, -1):
        day = _bookings(_DAILY_BOOKINGS, seed=days_ago)
        own_ids = [f"simulated-{days_ago}-{index}" for index in range(len(day))]
        rows = replace(predictor.validator.rows(day.drop("price").to_dicts()), ids=own_ids)
        buffer.add([rows], rows.matrix, predictor.run(rows.matrix).copy(), now - days_ago * _DAY)
        ids += own_ids
        prices += (day["price"] * (1 + RISE * (days_ago <= RISEN_DAYS))).to_list()
    place = ModelRecords(records, bundle.name)
    SegmentWriter(place.predictions(bundle.version)).append(buffer.table())
    store_actuals(place, ids, np.array(prices))
    return len(ids)


def _bookings(rows: int, seed: int) -> pl.DataFrame:
    random = np.random.default_rng(seed)
    days, guests = random.integers(_NIGHTS, size=rows), random.integers(1, 7, rows)
    summer = -np.cos(2 * np.pi * (days - 15) / 365.25)
    weekend = np.isin(days % 7, (4, 5))  # Friday and Saturday, since the first night is a Monday
    price = (60 + 14 * guests) * (1 + 0.25 * summer) * (1 + 0.2 * weekend)
    chosen = []
    for factors in (_DISTRICTS, *_PHRASES):
        picks = random.integers(len(factors), size=rows)
        chosen.append(np.array([*factors])[picks])
        price *= np.array([*factors.values()])[picks]
    district, *phrases = chosen
    columns = {
        "night": (_FIRST_NIGHT + days).astype(str),
        "listing": [" ".join(words).strip() for words in zip(*phrases, strict=True)],
        "district": district,
        "guests": guests,
        "price": (price * random.lognormal(0, 0.05, rows)).round(),
    }
    return pl.DataFrame(columns)
