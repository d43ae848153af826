"""Drift, on the demo's model."""

from pathlib import Path

import polars as pl

import mlpserve
from mlpserve_training.demo import write_wind_table
from tests.support.servers import Server

from .claims import Claims


def shifted_feature(models: Path) -> Claims:
    for name, seed in (("train.csv", 0), ("held-out.csv", 1)):
        write_wind_table(models / name, seed=seed)
    mlpserve.train(models / "train.csv", "power", name="wind", models=models, preset="fast")
    local, held_out = mlpserve.load("wind", models), pl.read_csv(models / "held-out.csv")
    shifted = held_out.with_columns(pl.col("air_density") - 0.04)  # one standard deviation
    with (
        Server(models, drift_rows=len(held_out)) as server,
        mlpserve.Client(server.rest) as rest,
        mlpserve.Client(f"grpc://{server.grpc}") as rpc,
    ):
        for title, rows, expected in (
            ("held-out", held_out, []),
            ("shifted", shifted, ["air_density"]),
        ):
            gap = 0.0
            for index, part in enumerate(rows.iter_slices(50)):
                served = (rpc if index % 2 else rest).predict_detailed("wind", part).values
                gap = max(gap, abs(served - local.predict_detailed(part).values).max())
            features = server.get("/v1/models/wind/drift").json()["features"]
            drifted = [name for name, verdict in features.items() if verdict["drifted"]]
            scores = {name: verdict["score"] for name, verdict in features.items()}
            yield drifted == expected, f"{title} rows: drifted {drifted}, scores {scores}"
            yield gap < 0.01, f"their largest difference from local scoring is {gap:.1g} kW"
