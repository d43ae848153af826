"""Fit CatBoost and skrub, untuned, on one table. `business.py` runs this in their environment.

    python loadtests/benchmarks/business_peers.py TRAIN TEST TARGET [DATE_COLUMN FORMAT]

Prints each one's test RMSE as JSON.
"""

import json
import sys

import numpy as np
import pandas as pd
from catboost import CatBoostRegressor
from skrub import tabular_pipeline


def for_catboost(frame: pd.DataFrame) -> pd.DataFrame:
    """Text as categories, and a date as its calendar parts and a fractional year."""
    for name in frame.select_dtypes("datetime"):
        time = frame[name].dt
        parts = {
            part: getattr(time, part) for part in ("hour", "day_of_week", "month", "day_of_year")
        }
        parts["year"] = time.year + time.day_of_year / 366
        frame = frame.drop(columns=name).assign(**{f"{name} {k}": v for k, v in parts.items()})
    return frame.fillna(dict.fromkeys(frame.select_dtypes(exclude=["number", "bool"]), ""))


def main() -> None:
    train_path, test_path, target, *date = sys.argv[1:]
    train, test = (pd.read_csv(path).dropna(subset=target) for path in (train_path, test_path))
    rows = pd.concat([train, test], ignore_index=True).drop(columns=target)
    if date:
        rows[date[0]] = pd.to_datetime(rows[date[0]], format=date[1])
    flat = for_catboost(rows)
    text = [*flat.select_dtypes(exclude=["number", "bool"])]
    catboost = CatBoostRegressor(verbose=0, allow_writing_files=False, cat_features=text)
    pipeline = tabular_pipeline("regressor")
    pipeline[-1].set_params(random_state=0)
    errors = {}
    for name, model, given in (("catboost", catboost, flat), ("skrub", pipeline, rows)):
        guesses = model.fit(given[: len(train)], train[target]).predict(given[len(train) :])
        errors[name] = float(np.sqrt(np.mean((guesses - test[target].to_numpy()) ** 2)))
    print(json.dumps(errors))


if __name__ == "__main__":
    main()
