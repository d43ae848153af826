"""A made-up table with numbers, text and codes."""

import numpy as np
import pandas as pd

_random = np.random.default_rng(0)
CARS = pd.DataFrame(
    {
        "weight": _random.normal(3000, 500, 200).astype(np.float32),
        "Model Year": _random.integers(70, 83, 200),
        "origin": _random.choice(["USA", "Japan", "Côte d'Ivoire"], 200),
        "fuel": _random.choice(["petrol", "diesel", "USA"], 200),
        "cylinders": _random.choice([4, 6, 8], 200),
    }
)
MPG = (60 - CARS.weight / 100 + 5 * (CARS.origin == "Japan") - 3 * (CARS.fuel == "USA")).to_numpy()
MPG = MPG - CARS.cylinders.to_numpy() + CARS["Model Year"].to_numpy() / 10
NEW = pd.concat([CARS[:20], CARS[:2].assign(origin="Mars"), CARS[:2].assign(cylinders=5)])
