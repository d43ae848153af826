"""Ids, text, times, trends and weights, trained with no option that names them."""

import json
import zipfile
from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

import mlpserve
from mlpserve.errors import InvalidInput
from mlpserve_training.job import plan


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def train(tmp_path):
    def run(frame, **options):
        return mlpserve.train(frame, "y", models=tmp_path, **{"preset": "fast"} | options)

    return run


def roles(frame, **options):
    return {d.column: d.role for d in plan(frame, target="y", **options).dataset.decisions}


def contents(folder):
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        yield path.read_bytes()
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                yield from map(archive.read, archive.namelist())


def test_text_and_many_levels_are_learnt_and_no_rare_one_is_stored(random, train):
    shop, (colour, size) = random.integers(1200, size=12_000), random.integers(9, size=(2, 12_000))
    y = (
        random.normal(size=1200)[shop]
        + (colour == 3) * 2
        - size % 2
        + random.normal(0, 0.2, 12_000)
    )
    shops = [f"shop{n}" for n in shop]
    titles = [
        f"c{c}ish thing, s{s}ish ref{at}"
        for at, (c, s) in enumerate(zip(colour, size, strict=True))
    ]
    shops[:4], titles[:4] = ["privateshop"] * 4, ["c3ish secretword"] * 4
    trained = train(pl.DataFrame({"shop": shops, "title": titles, "y": y}))
    assert [feature.kind for feature in trained.features] == ["category", "text"]
    assert trained.metrics["test"]["r2"] > 0.75
    stored = b"".join(contents(trained.path))
    assert b"c3ish" in stored
    assert b"secretword" not in stored
    assert b"privateshop" not in stored
    rows = [{"shop": "opened today", "title": f"Brand-new C{c}ISH thing, s2ish"} for c in (3, 4)]
    dear, plain = mlpserve.load(trained).predict(rows)  # a warning would be an error here
    assert dear - plain == pytest.approx(2, abs=0.5)


def test_only_wide_columns_that_help_are_kept(random):
    store, x = random.integers(300, size=6000), random.integers(300, size=6000)
    frame = pl.DataFrame(
        {
            "store": store,
            "x": x,
            "clerk": [f"k{n}" for n in random.integers(600, size=6000)],
            "note": [f"w{a} and w{b} too" for a, b in random.integers(200, size=(6000, 2))],
            "y": random.normal(size=300)[store] + x / 100 + random.normal(0, 0.3, 6000),
        }
    )
    found = roles(frame)
    assert [*map(found.get, frame.columns[:4])] == ["category", "number", "ignored", "ignored"]
    assert roles(frame, texts=["note"])["note"] == "text"


def test_durations_and_clock_times_are_learnt(random, train):
    minutes, leaves = random.integers(20, 600, 800), random.integers(1440, size=800)
    frame = pl.DataFrame(
        {
            "length": [f"{n // 60}h {n % 60}m" for n in minutes],
            "leaves": [f"{n // 60:02}:{n % 60:02}" for n in leaves],
            "y": minutes / 100 + np.sin(leaves / 1440 * 2 * np.pi),
        }
    )
    model = mlpserve.load(trained := train(frame))
    assert trained.metrics["test"]["r2"] > 0.98
    forms = [("2h 30m", "18:00"), (9000, "6 pm"), ("PT2H30M", "18:00:00")]
    assert len({*model.predict([*forms, (timedelta(minutes=150), "6:00 PM")]).tolist()}) == 1


def daily(random, level, days=730):
    dates = [date(2022, 1, 3) + timedelta(days=n) for n in range(days)]
    y = level(np.arange(days)) + 8 * (np.arange(days) % 7 > 4) + random.normal(size=days)
    return pl.DataFrame({"day": dates, "y": y})


@pytest.mark.parametrize("level", [lambda n: 0.1 * n, lambda n: 0.1 * np.minimum(n, 250)])
def test_a_trend_goes_on_only_if_it_did_so_on_later_rows(random, train, level):
    frame = daily(random, level, 830)
    found = mlpserve.load(train(frame[:730])).predict_detailed(later := frame[730:])
    actual = later["y"].to_numpy()
    assert np.sqrt(np.mean((found.predictions - actual) ** 2)) < 2
    assert np.mean((found.lower <= actual) & (actual <= found.upper)) > 0.8


def test_a_monthly_table_has_a_season_and_no_weekday(random):
    months = [date(2015 + n // 12, 1 + n % 12, 1) for n in range(60)]
    dataset = plan(pl.DataFrame({"month": months, "y": random.normal(size=60)}), target="y").dataset
    assert dataset.schema.features[0].parts == ("day_of_year", "trend")


def test_a_number_that_only_repeats_the_time_is_ignored(random):
    frame, n = daily(random, lambda n: 0.1 * n), np.arange(730)
    copies = {"year": frame["day"].dt.year(), "elapsed": 44_564 + n, "t": (2022 + n / 365).round(3)}
    rising = {"index_of_prices": 100 * 1.0005**n, "shops": 1 + n // 100}
    frame = frame.with_columns(**copies, **rising)
    found = roles(frame)
    assert [*map(found.get, [*copies, *rising])] == ["ignored"] * 3 + ["number"] * 2
    assert roles(frame, numbers=["t"])["t"] == "number"


def test_the_published_model_has_seen_the_test_rows_and_the_scores_have_not(random, train):
    frame = daily(random, lambda n: 30.0 * (n > 640))
    refitted, plain = train(frame), train(frame, refit=False)
    assert (refitted.refitted, plain.refitted) == (True, False)
    assert refitted.metrics["test"]["rmse"] > 15
    errors = [
        np.abs(mlpserve.load(one).predict(frame[-60:]) - frame["y"][-60:].to_numpy()).mean()
        for one in (refitted, plain)
    ]
    assert errors[0] < 3 < 20 < errors[1]


def test_year_month_day_and_hour_columns_are_the_time_of_a_sorted_table(random):
    times = [datetime(2021, 1, 1) + timedelta(hours=7 * n) for n in range(2000)]
    parts = {part: [getattr(t, part) for t in times] for part in ("year", "month", "day", "hour")}
    frame = pl.DataFrame(parts | {"y": random.normal(size=2000)})
    dataset = plan(frame, target="y").dataset
    assert (dataset.split, dataset.schema.names) == ("ordered", (*parts,))
    assert "weekday" in dataset.schema.time_columns.time.parts
    assert (
        plan(frame.sample(fraction=1, shuffle=True, seed=0), target="y").dataset.split == "random"
    )


@pytest.mark.parametrize("parts", [("year",), ("year", "month")])
def test_a_later_year_is_no_more_unusual_than_a_later_date(random, train, parts):
    months, x = np.arange(600) // 5, random.normal(size=600)
    times = {"year": 2010 + months // 12, "month": 1 + months % 12}
    frame = pl.DataFrame({part: times[part] for part in parts} | {"x": x, "y": months / 10 + x})
    model = mlpserve.load(trained := train(frame))

    def warned(**changed):
        found = model.predict_detailed([frame.row(-1, named=True) | changed])
        return [warning.feature for warning in found.warnings if warning.feature]

    assert warned(year=2023) == warned(year=2005) == []
    assert warned(year=23) == ["year"]
    assert warned(year=2023, x=50) == ["x"]
    profile = json.loads((trained.path / "manifest.json").read_text())["profile"]
    assert [*profile["features"]] == ["x"]  # so the time never counts as drift


@pytest.mark.parametrize("recipe", [None, {"network": {"layers": [{"units": 8}]}}])
def test_weights_count_in_the_loss_and_in_the_scores(random, train, recipe, cli, tmp_path):
    x, heavy = random.normal(size=2000), random.random(2000) < 0.5
    frame = pl.DataFrame({"x": x, "w": np.where(heavy, 9, 1), "y": 3 * x + 10 * heavy})
    trained = train(frame, weight="w", recipe=recipe, name="m", preset=None if recipe else "fast")
    assert [feature.name for feature in trained.features] == ["x"]
    assert mlpserve.load(trained).predict([[0]])[0] == pytest.approx(9, abs=0.4)
    assert trained.metrics["test"]["rmse"] == pytest.approx(3, abs=0.4)  # 6.4 without weights
    frame.write_csv(path := tmp_path / "t.csv")
    done = cli("evaluate", "m", path, "--weight", "w", "--json", "--models", tmp_path)
    assert json.loads(done.stdout)["metrics"]["rmse"] == pytest.approx(3, abs=0.2)


def test_a_negative_weight_is_named(random):
    frame = pl.DataFrame({"x": random.normal(size=50), "w": [1] * 49 + [-2], "y": range(50)})
    with pytest.raises(InvalidInput, match=r'"w".*-2'):
        plan(frame, target="y", weight="w")


def test_a_log_target_takes_zeros(random, train):
    x = random.normal(size=1000)
    frame = pl.DataFrame({"x": x, "y": random.poisson(np.exp(1.5 * x))})
    trained = train(frame, recipe={"preprocessing": {"log_target": True}})
    low, high = mlpserve.load(trained).predict([[-2.5], [1.5]])
    assert (0 <= low < 0.3, high) == (True, pytest.approx(np.exp(2.25), rel=0.25))


def test_one_network_is_served_in_place_of_the_members(random, train):
    x = random.uniform(-2, 2, (1500, 3))
    truth = np.sin(2 * x[:, 0]) * x[:, 1] + x[:, 2] ** 2
    frame = pl.DataFrame(x).with_columns(y=truth + random.normal(0, 0.3, 1500))
    trained = train(frame, preset="default", refit=False)
    assert "distilled" in (trained.path / "report.html").read_text()
    assert trained.metrics["test"]["rmse"] < 0.34
    assert 0.85 < trained.metrics["intervals"]["coverage"] < 0.95


def test_the_report_names_the_rows_that_make_most_of_the_error(random, train, tmp_path):
    x, site = random.normal(size=(2, 1500))
    y = x + random.normal(0, np.where(site > 1, 0.5, 0.05))
    frame = pl.DataFrame({"x": x, "site": np.where(site > 1, "<rough>", "calm"), "y": y})
    frame[:1000].write_csv(tmp_path / "train.csv")
    frame[1000:].write_csv(tmp_path / "test.csv")
    page = (
        train(tmp_path / "train.csv", test=tmp_path / "test.csv").path / "report.html"
    ).read_text()
    assert "site is &lt;rough&gt;" in page
    assert "of the squared error comes from" not in page
    frame[1007, "y"] = 6.0 + x[1007]
    frame[1000:].write_csv(tmp_path / "test.csv")
    page = (
        train(tmp_path / "train.csv", test=tmp_path / "test.csv").path / "report.html"
    ).read_text()
    assert "of the squared error comes from 1 test row: line 9." in page


def test_a_year_and_a_named_month_carry_a_trend_on(random, train):
    months = np.arange(144).repeat(5)
    names = [date(2000, 1 + n % 12, 1).strftime("%B") for n in months]
    y = 0.2 * months + 5 * np.sin(months * np.pi / 6) + random.normal(size=720)
    frame = pl.DataFrame({"Year": 2010 + months // 12, "Month": names, "y": y})
    found = mlpserve.load(train(frame[:600], test_fraction=0)).predict_detailed(frame[600:])
    assert np.sqrt(np.mean((found.predictions - y[600:]) ** 2)) < 2
