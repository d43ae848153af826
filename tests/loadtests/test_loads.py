"""Real worker processes against real servers, and against one that misbehaves on demand."""

import itertools
import threading
import time
from dataclasses import replace

import numpy as np
import pytest
import uvloop

from mlpserve.client.endpoint import Endpoint
from mlpserve.errors import InvalidInput
from mlpserve_loadtests.results.records import Step
from mlpserve_loadtests.target import discover
from mlpserve_loadtests.traffic import script
from mlpserve_loadtests.traffic.checking import WRONG, Checker
from mlpserve_loadtests.traffic.loops import Load
from mlpserve_loadtests.traffic.workers import WorkerPool
from tests.support.servers import Server

LOAD = Load(concurrency=6, rate=None, warm_up=0, duration=0.15, timeout=20, channels=2)


@pytest.fixture(scope="module")
def pool():
    with WorkerPool(2) as workers:
        yield workers


@pytest.fixture
def prepare(pool):
    """Returns a function that runs a load."""

    def prepare(url, model="m", dialect=None, rows=1, change=lambda cells: cells, compare=True):
        target = discover(Endpoint.of(url, None, None, None, None), model)
        cells = change(script.made_up(target, 1, seed=0)[:24])
        requests = script.write(target, script.dialect_for(target, dialect), cells, rows)
        checker = Checker(requests, compare)
        uvloop.run(checker.learn(20))
        pool.set_script(requests, checker)

        def run(progress=lambda *_: None, **changes):
            load = replace(LOAD, **changes)
            return Step.of(load, pool.run(load, progress), None, None)

        return run

    return prepare


def url_for(server, dialect):
    return f"grpc://{server.grpc}" if dialect in ("grpc", "stream") else server.rest


@pytest.mark.parametrize(("model", "rows"), [("numeric:2", 1), ("mixed", 3)])
@pytest.mark.parametrize("dialect", ["named", "json", "binary", "grpc", "stream"])
def test_every_request_is_valid_and_counted(server, prepare, dialect, model, rows):
    run = prepare(url_for(server, dialect), model, dialect, rows)
    name, _, version = model.partition(":")
    labels = {"model": name, "version": version or "1"}
    before = server.metric("batch_rows_sum", **labels)
    step = run()
    assert not step.errors
    assert server.metric("batch_rows_sum", **labels) - before == step.requests * rows > 0
    assert server.metric("warnings_total", **labels) == 0
    assert [*step.latency_ms.values()] == sorted(step.latency_ms.values())


def test_the_open_loop_keeps_its_pace_and_warms_up_uncounted(foreign, prepare):
    other = foreign()
    run, seen = prepare(other.url), []
    other.requests.clear()
    step = run(lambda *now: seen.append(now), rate=100, warm_up=0.2, duration=0.6)
    assert (step.requests, len(other.requests)) == (60, 80)
    assert other.requests[-1][0] - other.requests[0][0] > 0.5
    assert any(seconds > 0 and 0 < replies < 60 for seconds, replies, _ in seen)


def test_a_backlog_counts_as_latency_only_in_the_open_loop(foreign, prepare):
    other = foreign()
    run = prepare(other.url)
    other.fault = lambda handler: time.sleep(0.02)
    closed = run(concurrency=1)
    open_ = run(concurrency=1, rate=200)  # 30 requests in 0.15 s take 0.6 s
    assert open_.requests == 30
    assert open_.latency_ms["max"] > 450 > closed.latency_ms["p50"] >= 20
    assert open_.rate < 55
    assert not open_.generator_limited
    assert "raise --concurrency" in open_.note


def test_a_hopeless_rate_ends_on_time_and_counts_what_was_not_sent(server, prepare):
    step = prepare(server.rest, "numeric")(rate=1e7, duration=0.1, timeout=0.1)
    assert step.requests == 1_000_000
    assert step.errors["not sent"].count > 900_000


def test_errors_are_counted_by_kind(foreign, prepare):
    other, turns, release = foreign(), itertools.count(), threading.Event()
    run = prepare(other.url)
    faults = [
        lambda handler: handler.reply({"error": "full\x1b[2J"}, 429),
        lambda handler: handler.reply({"error": "full\x1b[2J"}, 429),
        lambda handler: handler.answer([]),
        lambda handler: handler.answer([None]),
        lambda handler: handler.reply("nonsense"),
        lambda handler: setattr(handler, "close_connection", True) or True,
        lambda handler: not release.wait(),
    ]
    other.fault = lambda handler: (at := next(turns)) < len(faults) and faults[at](handler)
    step = run(rate=100, timeout=1)
    release.set()
    counts = {kind: errors.count for kind, errors in step.errors.items()}
    assert counts == {"HTTP 429": 2, WRONG: 3, "connection": 1, "timeout": 1}
    assert step.errors["HTTP 429"].example == "full [2J"
    assert step.requests == 16  # 7.5 for each of two workers, rounded up


@pytest.mark.parametrize("compare", [True, False])
def test_another_callers_answer_is_a_wrong_reply(foreign, prepare, compare):
    other = foreign()
    run = prepare(other.url, compare=compare)
    first = sum(other.requests[0][1][0]["data"])
    other.fault = lambda handler: handler.answer([first])
    assert [*run().errors] == [WRONG] * compare


@pytest.mark.parametrize(
    ("dialect", "kind"),
    [("named", "HTTP 400"), ("grpc", "gRPC INVALID_ARGUMENT"), ("stream", "stream error")],
)
def test_a_refusal_stops_the_run_before_any_load(server, prepare, dialect, kind):
    with pytest.raises(InvalidInput, match=f"{kind}: .*above the limit 100"):
        prepare(url_for(server, dialect), "numeric", dialect, change=lambda c: np.full_like(c, 200))


def test_a_server_that_goes_away_is_reported(models, prepare):
    with Server(models) as leaving:
        run = prepare(f"grpc://{leaving.grpc}", "numeric", "stream")
        threading.Timer(0.1, leaving.process.kill).start()
        step = run(duration=0.5, timeout=0.5)
    assert "gRPC UNAVAILABLE" in step.errors
    assert step.failed < 1000  # it paused between attempts


def test_the_longest_gap_shows_a_stall_that_a_closed_loop_hides(foreign, prepare):
    other, turns = foreign(), itertools.count()
    run = prepare(other.url)
    other.fault = lambda handler: time.sleep(0.4) if next(turns) == 3 else None
    stalled = run(concurrency=1, duration=1)
    assert stalled.longest_gap_ms >= 400 > 4 * stalled.latency_ms["p50"]
    assert run(concurrency=1, rate=2, duration=1.2).longest_gap_ms < 400  # idle is not waiting
