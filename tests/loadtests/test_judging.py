"""Percentiles, the generator's limit, the sweep's search and thresholds."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlpserve.errors import InvalidInput
from mlpserve_loadtests.results.records import PERCENTILES, Series, Step
from mlpserve_loadtests.results.thresholds import Threshold, failures
from mlpserve_loadtests.sweep import next_rate
from mlpserve_loadtests.traffic.checking import WRONG
from mlpserve_loadtests.traffic.loops import Load
from mlpserve_loadtests.traffic.tally import Tally


def step_of(latency=0.01, lag=0.0, cpu=0.1, rate=None, good=100, errors=(), waited=0):
    tally = Tally()
    tally.cpu, tally.arrived, tally.waited = cpu, good, waited
    tally.lag.record(lag)
    for _ in range(good):
        tally.latency.record(latency)
    for kind in errors:
        tally.fail(kind, "")
    return Step.of(Load(8, rate, 0, 1, 1, 1), tally, None, None)


def test_percentiles_of_several_workers_are_exact_to_three_digits():
    seconds, total = np.random.default_rng(0).lognormal(-3, 1.5, 6000), Tally()
    for part in [*np.array_split(np.sort(seconds), 3), []]:
        tally = Tally()
        for value in part:
            tally.latency.record(value)
        total.add(pickle.loads(pickle.dumps(tally)))
    found = Step.of(Load(8, None, 0, 1, 1, 1), total, None, None).latency_ms
    exact = np.percentile(seconds * 1000, [*PERCENTILES.values()], method="closest_observation")
    np.testing.assert_allclose([*found.values()], exact, rtol=2e-3)


@pytest.mark.parametrize(
    ("facts", "limited"),
    [
        ({}, False),
        ({"cpu": 0.97}, True),
        ({"lag": 0.005}, True),  # it shares its core
        ({"lag": 0.005, "latency": 0.2}, False),
        ({"lag": 0.0008, "latency": 0.0002}, False),  # the timer's own grain
        ({"rate": 100, "cpu": 0.97}, False),  # busy, but on time
        ({"rate": 100, "cpu": 0.97, "waited": 50}, True),
        ({"rate": 100, "lag": 0.008}, True),
        ({"rate": 100, "lag": 0.008, "errors": ["HTTP 429"]}, False),
    ],
)
def test_the_generator_is_named_when_it_was_the_limit(facts, limited):
    step = step_of(**facts)
    assert step.generator_limited == limited == ("generator" in (step.note or ""))


def swept(holds):
    held = {}
    while rate := next_rate(1000, held):
        held[rate] = holds(rate)
    return max((rate for rate, good in held.items() if good), default=None)


@given(st.floats(30, 1500))
def test_a_sweep_ends_within_five_percent_of_the_limit(limit):
    assert limit / 1.05 <= swept(lambda rate: rate <= limit) <= limit


def test_a_sweep_survives_a_hiccup_and_always_ends():
    assert swept(lambda rate: 250 < rate <= 800) > 760
    assert swept(lambda rate: False) is None
    assert swept(lambda rate: True) > 1000


def test_a_rate_holds_only_if_it_is_served_in_full_and_in_time():
    assert step_of(rate=100).within(11)
    assert not step_of(rate=100).within(9)
    assert not step_of(rate=120).within(11)
    assert not step_of(rate=100, errors=["HTTP 429"]).within(11)


@pytest.mark.parametrize(
    ("conditions", "facts", "expected"),
    [
        (["p99>20ms", "rate<100", "max > 0.5s"], {}, []),
        (["p99.9>5", "rate<=100/s"], {}, ["p99.9>5: it was 10ms", "rate<=100/s: it was 100/s"]),
        (["p99>20"], {"errors": ["timeout"]}, ["errors>0: it was 1"]),
        (["errors>1%"], {"errors": ["timeout"]}, []),
        (["errors>1%"], {"errors": ["timeout"] * 2}, ["errors>1%: it was 1.96%"]),
        (["errors>5"], {"errors": [WRONG]}, ["1 replies were wrong"]),
        (["errors>5", "p99>20"], {"good": 0}, ["no request succeeded"]),
    ],
)
def test_thresholds(conditions, facts, expected):
    series = Series("", "", "", [step_of(**facts)], None)
    found = failures(series, [*map(Threshold.parse, conditions)], swept=False)
    assert found == [f"{one} at 8 in flight" for one in expected]


def test_a_sweep_is_judged_by_its_best_step():
    steps = [step_of(rate=100), step_of(rate=200, errors=["HTTP 429"])]
    assert not failures(Series("", "", "", steps, steps[0]), [], swept=True)
    assert failures(Series("", "", "", steps, steps[0]), [Threshold.parse("rate<150")], swept=True)
    assert failures(Series("", "", "", steps, None), [], swept=True)


@pytest.mark.parametrize("text", ["p99", "p98>3", "p99>3%", "rate<1,000", "errors>nan"])
def test_an_unclear_threshold_is_refused(text):
    with pytest.raises(InvalidInput, match="is not a condition"):
        Threshold.parse(text)
