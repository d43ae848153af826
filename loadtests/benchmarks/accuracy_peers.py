"""Fit CatBoost and LightGBM, untuned, on one split. `accuracy.py` runs this in their environment.

    python loadtests/benchmarks/accuracy_peers.py SPLIT.npz

Prints each one's version, test RMSE and seconds in `fit` as JSON.
"""

import json
import sys
import time
from importlib.metadata import version

import numpy as np
import pandas as pd
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor


def main() -> None:
    split = np.load(sys.argv[1])
    categories = [f"x{index}" for index in split["categories"]]
    train, test = (pd.DataFrame(split[part]).add_prefix("x") for part in ("train", "test"))
    for frame in (train, test):
        frame[categories] = frame[categories].fillna(-2).astype(int) + 2
    peers = {
        "catboost": (CatBoostRegressor(verbose=0, allow_writing_files=False), "cat_features"),
        "lightgbm": (LGBMRegressor(verbose=-1), "categorical_feature"),
    }
    results = {}
    for name, (model, keyword) in peers.items():
        began = time.perf_counter()
        model.fit(train, split["train_target"], **{keyword: categories})
        seconds = time.perf_counter() - began
        rmse = float(np.sqrt(np.mean((model.predict(test) - split["test_target"]) ** 2)))
        results[name] = {"version": version(name), "rmse": rmse, "seconds": seconds}
    print(json.dumps(results))


if __name__ == "__main__":
    main()
