"""The batcher, stepped by hand: a fake clock and loop around a real model."""

import gc
import queue
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

from mlpserve.errors import DeadlineExceeded, ModelFault, Overloaded
from mlpserve.features.kinds import Number
from mlpserve.features.schema import Schema
from mlpserve.inference.predictor import Predictor
from mlpserve.serving.batch import Abandoned
from mlpserve.serving.batcher import Batcher
from mlpserve.serving.monitoring.metrics import Metrics
from mlpserve.serving.monitoring.observer import BatchObserver
from mlpserve.serving.settings import Settings
from tests.support.bundles import graph_of, publish

SCHEMA = Schema(features=(Number(name="x", seen=(1, 1000)),))


class Loop:
    def __init__(self):
        self.ready, self.timers, self.now = queue.SimpleQueue(), [], 0.0
        self.call_soon = self.call_soon_threadsafe = self.ready.put

    def call_later(self, delay, callback):
        self.timers.append((delay, callback))
        return self

    def cancel(self):
        self.timers.clear()

    def step(self):
        self.ready.get(timeout=10)()


class Job:
    def __init__(self, rows, deadline):
        self.rows, self.arrived, self.deadline = rows, 0.0, deadline
        self.gone, self.outcomes = False, []

    def abandoned(self):
        return self.gone

    def succeed(self, prediction, now):
        self.outcomes.append(prediction)

    def fail(self, error):
        self.outcomes.append(error)

    @property
    def outcome(self):
        (outcome,) = self.outcomes
        return outcome if isinstance(outcome, Exception) else outcome.predictions.tolist()


class Rig:
    """Around a model of the square root, which records the size of each batch."""

    def __init__(self, bundle, *, threaded=False, **settings):
        self.loop, self.batches, self.jobs = Loop(), [], []
        self.predictor = Predictor(bundle)
        run = self.predictor.run
        self.predictor.run = lambda encoded: self.batches.append(len(encoded)) or run(encoded)
        self.predictor.engine.seconds = lambda rows: float(threaded)
        clock = lambda: self.loop.now  # noqa: E731
        settings = Settings(**settings)
        self.observer = BatchObserver(bundle, Metrics(), settings.drift_rows)
        self.batcher = Batcher(self.predictor, settings, self.observer, self.loop, clock)

    def submit(self, *values, deadline=30.0):
        job = Job(self.predictor.validator.rows(values), deadline)
        self.batcher.submit(job)
        self.jobs.append(job)
        return job

    def drain(self):
        while not (all(job.outcomes for job in self.jobs) and self.loop.ready.empty()):
            self.loop.step()


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    graph = graph_of([helper.make_node("Sqrt", ["features"], ["prediction"])], {}, 1)
    return publish(tmp_path_factory.mktemp("models"), "root", SCHEMA, graph=graph)


@given(
    turns=st.lists(st.tuples(st.integers(1, 30), st.booleans()), min_size=1, max_size=15),
    cap=st.integers(1, 12),
    threaded=st.booleans(),
)
def test_each_request_gets_its_own_rows_and_no_batch_passes_the_cap(bundle, turns, cap, threaded):
    rig, first, expected = Rig(bundle, threaded=threaded, max_batch_rows=cap), 1, []
    for count, step in turns:
        expected.append([*range(first, first := first + count)])
        rig.submit(*(root**2 for root in expected[-1]))
        if step:
            rig.loop.step()
    rig.drain()
    assert [job.outcome for job in rig.jobs] == expected
    for job, roots in zip(rig.jobs, expected, strict=True):
        warned = [row for row, root in enumerate(roots) if root**2 > 1099.9]
        assert [remark.row for remark in job.outcomes[0].warnings] == warned
    assert max(rig.batches) <= cap
    assert (sum(rig.batches), rig.batcher.queued_rows) == (first - 1, 0)


def test_an_idle_server_adds_no_timer_and_a_busy_one_batches(bundle):
    rig = Rig(bundle)
    alone = rig.submit(1)
    rig.loop.step()
    assert alone.outcome == [1]
    jobs = [rig.submit(4), rig.submit(9, 16)]
    rig.loop.step()
    jobs.append(rig.submit(25))  # it arrived while the others were being read
    rig.loop.step()
    assert [job.outcome for job in jobs] == [[2], [3, 4], [5]]
    assert (rig.batches, rig.loop.timers) == ([1, 4], [])


def test_a_wait_ends_early_when_the_batch_is_full(bundle):
    rig = Rig(bundle, max_wait_ms=5, max_batch_rows=2)
    rig.submit(4)
    assert (rig.loop.timers[0][0], rig.loop.ready.empty()) == (0.005, True)
    rig.submit(9)
    rig.drain()
    assert (rig.batches, rig.loop.timers) == ([2], [])


def test_rows_left_over_from_a_full_batch_wait_out_their_own_time(bundle):
    rig = Rig(bundle, max_wait_ms=500, max_batch_rows=2)
    for value in (1, 4, 9):
        rig.submit(value)
    rig.loop.now = 0.125
    rig.loop.step()
    assert (rig.batches, rig.loop.timers[0][0], rig.loop.ready.empty()) == ([2], 0.375, True)
    rig.submit(16)
    rig.drain()
    assert (rig.batches, rig.loop.timers) == ([2, 2], [])


def test_expired_and_abandoned_requests_never_reach_the_model(bundle):
    rig = Rig(bundle, max_batch_rows=4)
    late, gone, good = rig.submit(1, deadline=1), rig.submit(4), rig.submit(9)
    large = rig.submit(*[1] * 20, deadline=1)
    gone.gone, rig.loop.now = True, 2.0
    rig.drain()
    kinds = [type(job.outcome) for job in (late, gone, large)]
    assert kinds == [DeadlineExceeded, Abandoned, DeadlineExceeded]
    assert (good.outcome, rig.batches) == ([3], [1])


def test_a_large_request_takes_turns_with_small_ones(bundle):
    rig = Rig(bundle, max_batch_rows=10, max_queue_rows=50)
    large = rig.submit(*[4] * 1000)
    for _ in range(5):
        small = rig.submit(9)
        rig.loop.step()
        rig.loop.step()
        assert (small.outcome, large.outcomes) == ([3], [])
    rig.drain()
    assert large.outcome == [2] * 1000


def test_nothing_is_shed_below_the_bound_and_everything_above_it(bundle):
    rig = Rig(bundle, max_queue_rows=5)
    for _ in range(5):
        rig.submit(4)
    for refused in (lambda: rig.submit(4), rig.batcher.check_room):
        with pytest.raises(Overloaded):
            refused()
    rig.drain()
    rig.batcher.check_room()


@pytest.mark.parametrize("threaded", [False, True])
def test_a_row_that_upsets_the_model_fails_only_its_own_request(bundle, threaded):
    rig = Rig(bundle, threaded=threaded, max_batch_rows=4)
    before, bad, after = rig.submit(4), rig.submit(1, -1), rig.submit(9)
    large = rig.submit(*[1] * 9, -1, *[1] * 9)
    rig.drain()
    assert (before.outcome, after.outcome) == ([2], [3])
    assert isinstance(bad.outcome, ModelFault)
    assert str(bad.outcome) == "row 1: the model's answer is not a finite number"
    assert str(large.outcome).startswith("row 9:")


@pytest.mark.parametrize("threaded", [False, True])
def test_the_queue_outlives_a_fault_of_its_own(bundle, threaded):
    rig = Rig(bundle, threaded=threaded)
    run, rig.predictor.run = rig.predictor.run, lambda encoded: 1 / 0
    failed = [rig.submit(4), rig.submit(9)]
    rig.drain()
    rig.predictor.run = run
    later = rig.submit(16)
    rig.drain()
    assert [type(job.outcome) for job in failed] == [ZeroDivisionError] * 2
    assert later.outcome == [4]


def test_the_drift_window_holds_the_latest_rows(bundle):
    rig = Rig(bundle, drift_rows=10)
    for values in ([1] * 7, [1] * 25, [1000] * 4):
        rig.submit(*values)
        rig.drain()
    bins = rig.observer.window.snapshot("root", "1", now=0)["drift_bins", "root", "1", "x"]
    assert (bins[0], bins[-2], np.sum(bins)) == (6, 4, 10)
    assert rig.observer.window.snapshot("root", "1", now=4000) == {("drift_rows", "root", "1"): [0]}


def test_rows_can_stay_out_of_the_drift_window(bundle):
    rig = Rig(bundle)
    rig.submit(1, 1)
    rig.submit(4).rows.observed = False
    rig.drain()
    assert rig.observer.window.snapshot("root", "1", now=0)["drift_rows", "root", "1"] == [2]


def test_the_next_batch_runs_while_the_last_one_is_answered(bundle):
    rig = Rig(bundle, threaded=True)
    first = rig.submit(4)
    rig.loop.step()
    second, seen = rig.submit(9), []
    first.succeed = lambda *_: seen.append(rig.batcher.queued_rows)
    rig.loop.step()
    rig.loop.step()
    assert (seen, second.outcome) == ([0], [3])


def test_a_model_that_returns_the_wrong_count_of_rows_is_a_fault(tmp_path):
    nodes = [helper.make_node("Slice", ["features", "start", "end"], ["prediction"])]
    graph = graph_of(nodes, {"start": [0], "end": [1024]}, 1)
    rig = Rig(publish(tmp_path, "short", SCHEMA, graph=graph), max_batch_rows=2000)
    rig.predictor.engine.piece_rows = 2000
    job = rig.submit(*[1] * 1030)
    rig.drain()
    assert isinstance(job.outcome, ModelFault)
    assert str(job.outcome) == "the model returned 1,024 values for 1,030 rows"


@pytest.mark.parametrize("threaded", [False, True])
@pytest.mark.parametrize("rows", [2, 20])
def test_an_answered_request_is_freed_without_the_collector(bundle, threaded, rows):
    rig = Rig(bundle, threaded=threaded, max_batch_rows=8)
    gc.disable()
    try:
        job = weakref.ref(rig.submit(*[4] * rows))
        rig.drain()
        rig.jobs.clear()
        rig.predictor.engine.thread.shutdown()
        assert job() is None
    finally:
        gc.enable()


def test_a_wide_models_queue_is_bounded_in_bytes(tmp_path):
    wide = Schema(features=tuple(Number(name=f"x{at}") for at in range(2048)))
    rig = Rig(publish(tmp_path, "wide", wide))
    rows = rig.predictor.validator.matrix(np.zeros((1024, 2048)))  # 16 MiB
    for _ in range(16):
        rig.batcher.submit(Job(rows, 30))
    with pytest.raises(Overloaded, match="16,384 rows"):
        rig.batcher.submit(Job(rows, 30))


def test_large_batches_are_sampled_for_drift_only_while_they_come_fast(bundle):
    rig = Rig(bundle)

    def low_rows(*values):
        rig.submit(*values)
        rig.drain()
        return rig.observer.window.snapshot("root", "1", now=0)["drift_bins", "root", "1", "x"][0]

    assert [low_rows(*[1] * 1024) for _ in range(2)] == [1024, 2048]
    assert low_rows(*[1000] * 1024) == 2048 - 64
    rig.loop.now = 2.0
    assert low_rows(*[1000] * 1024) == 2048 - 64 - 1024


def test_requests_that_do_not_share_a_batch_share_a_turn_of_the_loop(bundle):
    rig = Rig(bundle, max_batch_rows=4)
    jobs = [rig.submit(*[value] * 3) for value in (1, 4, 9)]
    rig.loop.step()
    assert ([job.outcome for job in jobs], rig.batches) == ([[1] * 3, [2] * 3, [3] * 3], [3] * 3)


@pytest.mark.parametrize("mates", [0, 1])
def test_float32_rows_reach_the_model_unwidened_only_when_alone(bundle, mates):
    rig, types = Rig(bundle), []
    run = rig.predictor.run
    rig.predictor.run = lambda encoded: types.append(encoded.dtype) or run(encoded)
    rig.jobs.append(Job(rig.predictor.validator.matrix(np.float32([[4], [9]])), 30))
    rig.batcher.submit(rig.jobs[0])
    for _ in range(mates):
        rig.submit(16)
    rig.drain()
    assert [job.outcome for job in rig.jobs] == [[2, 3], [4]][: 1 + mates]
    assert types == [np.float64 if mates else np.float32]
