"""Scoring into parts on a real two-node cluster, from a folder and from a real S3 server."""

import json
import shlex

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.support import bundles, docs
from tests.support.ray_cluster import RayCluster
from tests.support.servers import eventually

ROWS = 1_200_000
# Counts the bytes that the command's process reads from files, writes to them, and exchanges with
# Ray as tasks' arguments and results. A first run imports the modules that it needs.
METERED = """
import pickle, sys, psutil
import mlpserve.scoring.parts.job as job
from mlpserve import cli

predict_parts = job.predict_parts

def metered(bundle, source, output, *arguments, runner, **options):
    def moved():
        counters = psutil.Process().io_counters()
        return counters.read_chars + counters.write_chars
    sent = []
    def counting(function, items):
        sent.append(len(pickle.dumps(function)))
        for exchange in runner(function, items):
            sent.append(len(pickle.dumps(exchange)))
            yield exchange
    predict_parts(bundle, source, f"{output}/warm-up", *arguments, runner=runner, **options)
    before = moved()
    output += "/metered"
    written = predict_parts(bundle, source, output, *arguments, runner=counting, **options)
    print(moved() - before + sum(sent), file=sys.stderr)
    return written

job.predict_parts = metered
cli.main()
"""


@pytest.fixture(scope="module")
def cluster(s3):
    with RayCluster(beside=s3) as running:
        yield running


@pytest.fixture(scope="module")
def home(tmp_path_factory, cli):
    """`models`, a folder `readings` of Parquet files, and `local.parquet`, scored without Ray."""
    home, random = tmp_path_factory.mktemp("parts"), np.random.default_rng(0)
    bundles.publish(home / "models", "wind", intervals=True)
    for month in range(3):
        columns = {name: random.uniform(1, 2, ROWS // 3) for name in bundles.NUMERIC.names}
        (folder := home / "readings" / f"month={month}").mkdir(parents=True)
        pl.DataFrame(columns).write_parquet(folder / "a.parquet", row_group_size=100_000)
    assert cli("predict", "wind", "readings", "-o", "local.parquet", cwd=home).returncode == 0
    return home


def command(cluster, line):
    return [*shlex.split(line.replace("head:6379", cluster.address))[1:], "--part-mb", 1, "--json"]


def assert_local_rows(home, output):
    assert (output / "_SUCCESS").exists()
    parts = pl.read_parquet(output / "*.parquet")
    assert_frame_equal(parts, pl.read_parquet(home / "local.parquet"), check_exact=True)


def test_a_folder_with_a_worker_killed_midway(cluster, home):
    line, _ = docs.example("docs/ray.md", "Into a folder of parts", "sh").splitlines()

    def mid_part():
        return any((home / "scored").glob(".part-*"))

    with cluster.start(*command(cluster, line), cwd=home) as run:
        eventually(lambda: mid_part() or run.poll() is not None, 200)
        cluster.kill_busy_worker("score_part", run)
        output, errors = run.communicate(timeout=200)
    assert run.returncode == 0, errors
    assert_local_rows(home, home / "scored")
    assert [json.loads(output)[key] for key in ("rows", "parts", "skipped")] == [ROWS, 12, 0]
    assert not mid_part()


def test_a_bucket_and_a_rerun(cluster, s3, home, tmp_path):
    s3.upload(f"{(url := s3.new_url())}/readings", home / "readings")
    _, line = docs.example("docs/ray.md", "Into a folder of parts", "sh").splitlines()
    arguments = command(cluster, line.replace("s3://my-bucket", url))
    done = cluster.run(*arguments, cwd=home)
    assert done.returncode == 0, done.stderr
    assert_local_rows(home, s3.download(f"{url}/scored", tmp_path))
    s3.python(f"{url}/scored", "bucket.delete([k for k in bucket.entries() if '-00007-' in k])")
    assert json.loads(cluster.run(*arguments, cwd=home).stdout)["skipped"] == 11


def test_the_command_handles_under_1_percent_of_the_bytes(cluster, home, tmp_path):
    arguments = command(cluster, f"mlpserve predict wind readings -o {tmp_path} --ray head:6379")
    done = cluster.run(*arguments, cwd=home, program=("-c", METERED))
    assert done.returncode == 0, done.stderr
    (handled,) = (int(line) for line in done.stderr.splitlines() if line.isdigit())
    files = [*(home / "readings").rglob("*.parquet"), *tmp_path.glob("metered/*.parquet")]
    total = sum(file.stat().st_size for file in files)
    print(f"The command handled {handled:,} bytes, and the tasks {total:,}.")
    assert 0 < handled < 0.01 * total


def test_a_bad_row_in_one_object_stops_the_run_with_no_marker(cluster, s3, home):
    url = s3.new_url()
    s3.python(url, r"bucket.write('a b.csv', b'speed,density,angle\n1,1,1\nfast,1,1\n')")
    arguments = ["predict", "wind", f"{url}/a b.csv", "-o", f"{url}/out", "--ray", cluster.address]
    done = cluster.run(*arguments, cwd=home)
    assert done.returncode == 2
    assert f'{url}/a b.csv, line 3, column "speed"' in " ".join(done.stderr.split())
    assert s3.python(url, "print(*bucket.entries())") == "a b.csv\n"
