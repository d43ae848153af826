"""The README's steps for a table of one's own, run as written."""

import os
import subprocess
import sys
from pathlib import Path

import polars as pl

from mlpserve_training.demo import write_wind_table
from tests.support.docs import aimed_at, example
from tests.support.servers import Server


def test_your_own_table(tmp_path):
    write_wind_table(tmp_path / "turbines.csv", rows=300)
    write_wind_table(tmp_path / "tomorrow.csv", rows=5, seed=1)
    *steps, serve = example("README.md", "Your own table", "sh").splitlines()
    assert serve.startswith("mlpserve serve")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    subprocess.run(["bash", "-ec", "\n".join(steps)], cwd=tmp_path, env=env, check=True)
    scored = pl.read_csv(tmp_path / "scored.csv")
    assert scored.columns[-3:] == ["prediction", "lower", "upper"]
    assert pl.select(pl.corr(scored["prediction"], scored["power"])).item() > 0.95
    with Server(tmp_path / "models") as server:
        code = aimed_at(server, example("README.md", "Your own table", "python"))
        printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    served, local = printed.splitlines()
    assert served == local
