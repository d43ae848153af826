"""`mlpserve bench` and the Locust file, as users run them."""

import json
import os
import shlex
import subprocess
import sys
import threading
import time

import pytest
import trustme
import typer

from mlpserve.cli import build
from mlpserve.errors import InvalidInput
from tests.support import bundles, docs
from tests.support.servers import Server

PAGE = "docs/load-testing.md"


def test_batching_on_is_compared_with_off(server, models, bench):
    with Server(models, max_batch_rows=1) as unbatched:
        done = bench(server.rest, "--model", "numeric", "--against", unbatched.rest)
    assert done.returncode == 0, done.stderr
    on, off = (series["steps"][0] for series in done.result["series"])
    assert on["mean_batch_rows"] > 1 == off["mean_batch_rows"]
    assert on["mean_queue_ms"] > 0 < off["mean_queue_ms"]
    assert done.result["ratios"] == {"64 in flight": pytest.approx(on["rate"] / off["rate"])}


def test_a_sweep_finds_what_a_server_can_take(foreign, bench):
    other, one_at_a_time = foreign(), threading.Lock()

    def slow(handler):
        with one_at_a_time:
            time.sleep(0.005)

    other.fault = slow
    done = bench(other.url, "--model", "m", "--sweep", 500, "-c", 4, "--duration", 0.15)
    (series,) = done.result["series"]
    closed, *steps = series["steps"]
    assert closed["asked_rate"] is None
    assert series["best"] in steps[:-1]
    assert series["best"]["rate"] <= 210
    assert series["best"]["latency_ms"]["p99"] <= 500


def test_a_threshold_fails_the_run(server, bench, tmp_path):
    table = tmp_path / "rows.csv"
    table.write_text("speed,density,angle\n1,1,1\n2,-200,2\n")
    done = bench(
        server.rest, "--model", "numeric", "--table", table, "--missing", "-200",
        "--fail-if", "rate<9999999", "--fail-if", "p99>60s",
    )  # fmt: skip
    assert (done.returncode, done.result["distinct_rows"]) == (1, 2)
    (failure,) = done.result["failures"]
    assert failure.startswith("rate<9999999: it was ")


def test_keys_and_tls(models, bench, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        pem := tmp_path / "server.pem"
    )
    with Server(models, tls_cert=pem, tls_key=pem, env={"MLPSERVE_API_KEYS": "s3cret"}) as guarded:
        both = guarded.rest, "--against", f"grpcs://{guarded.grpc}", "--tls-ca", ca
        done = bench(
            *both, "--model", "mixed", "-c", 2, env=os.environ | {"MLPSERVE_API_KEY": "s3cret"}
        )
    assert [(s["protocol"], s["steps"][0]["errors"]) for s in done.result["series"]] == [
        ("named", {}),
        ("grpc", {}),
    ]
    assert "s3cret" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--sweep 5 --rate 5", "--sweep chooses the rates"),
        ("--rate 5 -c 1 -c 2", "not both"),
        ("--decimal ,", "--decimal needs --table"),
        ("--html absent/page.html", "cannot write"),
        ("--fail-if p99", "quote it in a shell"),
    ],
)
def test_options_that_cannot_work_are_refused_at_once(server, arguments, message):
    words = ["bench", server.rest, "--model", "numeric", *arguments.split()]
    with pytest.raises(InvalidInput, match=message):
        build(["bench"])(words, standalone_mode=False)


@pytest.mark.parametrize("arguments", ["--rate nan", "--duration inf", "-c 1 -c 0"])
def test_numbers_are_bounded(server, arguments):
    words = ["bench", server.rest, "--model", "numeric", *arguments.split()]
    with pytest.raises(typer.BadParameter, match="is not from"):
        build(["bench"])(words, standalone_mode=False)


@pytest.fixture(scope="module")
def wind(tmp_path_factory):
    models = tmp_path_factory.mktemp("wind")
    bundles.publish(models, "wind", bundles.MIXED, intervals=True)
    with Server(models) as running:
        yield running


def test_the_manuals_commands_run(wind, cli, tmp_path):
    (tmp_path / "requests.csv").write_text("speed,site,at\n3,North,2026-01-01\n")
    text = docs.aimed_at(wind, docs.example(PAGE, "Examples", "sh"))
    for line in text.splitlines():
        program, *words = shlex.split(line, comments=True)
        assert program == "mlpserve"
        if "--sweep" in words:  # a sweep has its own test, being slow
            continue
        done = cli(*words, "--duration", 0.1, "--warm-up", 0, cwd=tmp_path)
        assert "wind on mlpserve" in done.stdout, done.stderr
        assert " 0 errors" in done.stderr
        assert done.returncode == 0 or "FAILED: p99>" in done.stdout


def test_the_locust_file(wind):
    _, *words = shlex.split(docs.aimed_at(wind, docs.example(PAGE, "Locust", "sh")))
    before = wind.metric("batch_rows_sum")
    command = [sys.executable, "-m", "locust", *words, "--run-time", "1", "--rows", "2", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=docs.ROOT, timeout=120)
    assert done.returncode == 0, done.stderr
    (stats,) = json.loads(done.stdout)
    assert stats["num_failures"] == 0
    assert wind.metric("batch_rows_sum") - before >= 2 * stats["num_requests"] > 0
