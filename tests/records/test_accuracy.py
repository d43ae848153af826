import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlpserve.errors import InvalidInput
from mlpserve.records import matching
from mlpserve.records.accuracy import reports
from mlpserve.records.degradation import Expected, degradation
from mlpserve.records.layout import ModelRecords, segments
from tests.support import bundles
from tests.support.records import label, record

METRICS = {"test": {"rmse": 1.0, "mae": 0.8}, "intervals": {"nominal": 0.9, "coverage": 0.9}}
EXPECTED = Expected("test", 1000, 1.0, 0.8, 0.9, 0.9)
START = 1_800_000_000 * 10**6


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    bundle = bundles.publish(tmp_path_factory.mktemp("m"), "wind", bundles.MIXED, intervals=True)
    return bundle.manifest.model_copy(update={"metrics": METRICS})


@pytest.fixture
def records(tmp_path):
    return ModelRecords(tmp_path, "wind")


def test_an_id_counts_once_for_each_version_by_its_latest_prediction_and_value(records, manifest):
    label(records, ["a", "b", "never"], [100, 20, 1])
    record(records, ["a", "b", "b", None, "c"], [11, 0, 23, 5, 5], width=2, time=START + 2)
    record(records, ["a"], [999], width=2, time=START + 1)  # by a worker that wrote later
    record(records, ["a"], [14], version=2, width=2)
    label(records, ["a", "a"], [50, 10])
    found = reports(records, {"1": manifest, "2": manifest, "3": manifest}, 100)
    keys = ("status", "rows", "bias", "mae", "coverage", "actuals", "unmatched")
    assert [found["1"][key] for key in keys] == ["too_few_rows", 2, 2, 2, 0.5, 3, 1]
    assert found["1"]["rmse"] == pytest.approx(5**0.5)
    assert [found["2"][key] for key in keys] == ["too_few_rows", 1, 4, 4, 0, 3, 1]
    assert (found["3"]["rows"], found["3"]["rmse"], found["3"]["periods"]) == (0, None, [])


def test_the_window_periods_and_segments(records, manifest, monkeypatch):
    monkeypatch.setattr(matching, "_CHUNK_ROWS", 170)
    sites = ["North", "south", "South", None] * 100
    for hour in range(3):
        ids = np.arange(400) + 400 * hour
        wrong = np.isin(sites, ["south", "South"]) * 4.0 * (hour == 2)
        record(records, ids, wrong, {"site": sites}, width=1, time=START + hour * 3600 * 10**6)
    label(records, range(1200), np.zeros(1200))
    found = reports(records, {"1": manifest}, 800)["1"]
    assert (found["status"], found["rows"], found["bias"]) == ("degraded", 800, 1)
    assert [
        (period["start"][11:], period["rows"], period["bias"]) for period in found["periods"]
    ] == [
        ("08:00:00Z", 400, 0),
        ("09:00:00Z", 400, 0),
        ("10:00:00Z", 400, 2),
    ]
    worst = found["segments"][0]
    assert [worst[key] for key in ("feature", "level", "rows", "bias")] == ["site", "South", 400, 2]


def test_a_version_with_no_scores_is_held_to_its_first_rows(records, manifest):
    unscored = {"1": manifest.model_copy(update={"metrics": {}})}
    noise = np.random.default_rng(0).normal(size=3000)
    label(records, range(3000), noise * np.repeat([1, 3], [2500, 500]))
    record(records, range(2500), np.zeros(2500), width=1)
    assert reports(records, unscored, 10_000)["1"]["status"] == "healthy"
    record(records, range(2500, 3000), np.zeros(500), width=1)
    found = reports(records, unscored, 10_000)["1"]
    assert (found["status"], found["expected"]["source"]) == ("degraded", "first_rows")


def test_a_damaged_file_is_named(records, manifest):
    label(records, ["a"], [1])
    (path := segments(records.actuals)[0].path).write_bytes(b"PAR1")
    with pytest.raises(InvalidInput, match=f"{path.name} is damaged"):
        reports(records, {"1": manifest}, 100)


@given(st.lists(st.integers(0, 40) | st.integers(0, 2**64 - 1)))
def test_the_packed_sort_is_a_stable_sort(numbers):
    keys = np.array(numbers, np.uint64)
    ordered, order = matching._sorted(keys)
    assert order.tolist() == np.argsort(keys, kind="stable").tolist()
    assert ordered.tolist() == sorted(numbers)


@pytest.mark.parametrize("seed", range(5))
def test_steady_errors_pass_and_a_shift_is_found(seed):
    errors = np.random.default_rng(seed).normal(size=2150)

    def reason(count):
        return degradation(errors[:count], np.abs(errors[:count]) < 1.645, EXPECTED)

    assert not any(map(reason, range(50, 2150, 100)))
    errors[2000:] -= 1
    assert "too low" in reason(2150)


def test_larger_errors_and_lost_coverage_are_found_without_a_bias():
    errors = np.random.default_rng(0).normal(size=1000)
    assert "MAE" in degradation(2 * errors, None, EXPECTED)
    assert "intervals held" in degradation(errors, np.abs(errors) < 0.8, EXPECTED)


def test_one_wild_value_or_mere_rounding_is_no_degradation():
    errors = np.random.default_rng(0).normal(size=1000)
    errors[-1] = 1e6
    assert degradation(errors, None, EXPECTED) is None
    assert degradation(np.full(100, 1e-9), None, Expected("test", 50, 0, 0), 1e-6) is None
