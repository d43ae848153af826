import re
import subprocess
import sys
from dataclasses import replace
from html import unescape

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from mlpserve.bundles.report_version import with_version
from mlpserve.charts.axis import Axis
from mlpserve.features.kinds import Number
from mlpserve.scoring.scores import scores
from mlpserve_training.evaluation import measures
from mlpserve_training.evaluation.baselines import Baseline
from mlpserve_training.networks.summary import LayerSummary
from mlpserve_training.recipe.data_section import DataRecipe
from mlpserve_training.recipe.sections import Serving
from mlpserve_training.report import Findings, write_report
from tests.support.browser import chromium, visit  # noqa: F401
from tests.training.datasets import dataset_of

MARKUP = '</style></svg><script>document.title="run"</script><img src=x>{{7*7}}'


def findings_of(rows=400, width=3, *, reach=None, features=None, **options):
    """y = 3*x0 + noise, and a model that knows it; its intervals extend `reach` either side."""
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, width))
    dataset = dataset_of(x, 3 * x[:, 0] + random.uniform(-1, 1, rows), features, **options)
    offsets = np.array([0.0] if reach is None else [0, -reach, reach])[:, None]

    def predict(encoded):
        return 3 * encoded[:, 0] + offsets

    parts = {name: part for name in ("train", "test") if len(part := getattr(dataset, name))}
    mean = Baseline("mean", "", scores(dataset.test.target, np.zeros(len(dataset.test))))
    return Findings(
        "model",
        dataset,
        predict,
        {name: scores(part.target, predict(part.features)[0]) for name, part in parts.items()},
        [mean] if len(dataset.test) else [],
        curves={"train": [9, 3, 1, 0.3], "validation": [9, 4, 2, 2.5]},
        kept_epochs=[3],
        layers=[
            LayerSummary("dense", 64, 256, "relu"),
            LayerSummary("dropout", 64, 0),
            LayerSummary("dense", 1, 65),
        ],
        coverage=0.9 if reach else None,
    )


@pytest.fixture
def render(tmp_path):
    def run(findings):
        write_report(tmp_path / "report.html", findings)
        html = (tmp_path / "report.html").read_text("utf-8")
        assert not re.search(r"\b(nan|inf|None)\b", html)
        return html

    return run


def words(html):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", html.partition("<body>")[2])).split())


def test_holds_the_verdict_scores_charts_and_layers(render):
    findings = findings_of()
    text = words(render(findings))
    train, test = findings.scores.values()
    assert "The model beats every baseline" in text
    for key, label in {"mse": "MSE", "rmse": "RMSE", "mae": "MAE", "huber": "Huber"}.items():
        assert f"{label} {train[key]:.4f} {test[key]:.4f}" in text
    for title in ("Learning curves", "Predicted against actual", "Residuals", "Total 321"):
        assert title in text
    assert "Fitted curve" not in text
    assert "Intervals" not in text


def test_the_header_names_the_table_the_date_and_the_version_that_it_is_shown_as(render):
    html = render(replace(findings_of(), table="/data/sales.csv"))
    assert "The version is the name of the folder" in words(html)
    shown = words(with_version(html.encode(), "12").decode())
    assert re.match(r"model Version 12\. Trained on sales\.csv at 20\d\d-\d\d-\d\d", shown)


def test_each_baselines_bar_has_its_label(render):
    findings = findings_of()
    labels = re.findall(r'<td class="bar">RMSE ([\d.]+)<div', render(findings))
    expected = [findings.scores["test"]["rmse"], findings.baselines[0].rmse]
    assert [*map(float, labels)] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("kept", "label"), [([3, 3], "epoch 3"), ([4, 2, 4], "epochs 2, 4")])
def test_every_kept_epoch_is_marked(render, kept, label):
    html = render(replace(findings_of(), kept_epochs=kept))
    assert f"weights kept: {label} " in words(html)
    assert html.partition("<h3>Learning curves")[2].count('<path class="line guide"') == len(
        {*kept}
    )


def test_a_recipes_rules_bounds_and_limits_are_in_words(render):
    first = [{"column": "x0", "above": 24.4125, "at_most": 30}, {"column": "x1", "missing": True}]
    second = [{"column": "site", "among": ["<b>", True]}]
    serving = Serving(
        rules=[{"when": first, "predict": 0}, {"when": second, "predict": 2.5}],
        bounds={"minimum": 0},
        limits={"x0": {"minimum": 0, "maximum": 50}},
    )
    assert (
        "If x0 is above 24.4125 and is at most 30 and x1 is missing, the answer is 0. "
        'Otherwise, if site is one of ("<b>", true), the answer is 2.5. '
        "The network's answer is clipped to at least 0. "
        "A request is refused unless x0 is at least 0 and at most 50."
    ) in words(render(replace(findings_of(), serving=serving)))
    assert "Rules" not in words(render(findings_of()))


def test_the_worst_rows_and_period_are_named(render):
    findings = findings_of(rows=800, split="ordered")
    test = replace(findings.dataset.test, places=np.arange(602, 802))
    findings = replace(findings, dataset=replace(findings.dataset, test=test))
    calm = words(render(findings))
    assert re.search(r"Bias Period \d of 5 40 ", calm)
    assert "retrain often" not in calm
    test.target[-2:] += 100, 90
    text = words(render(findings))
    assert f"comes from 1 test row: {findings.dataset.place_name} 800." in text
    assert re.search(r"Period 5 of 5 40 [\d.]+ -4\.\d+", text)
    assert "retrain often" in text


def test_a_distilled_model_is_not_said_to_combine_its_teachers(render):
    findings = replace(findings_of(), members=10)
    assert "combines" not in words(render(findings))
    assert "combines 5 such networks" in words(render(replace(findings, served_members=5)))


def test_one_feature_gets_the_fitted_curve(render):
    assert "Fitted curve" in words(render(findings_of(width=1, reach=1)))


def test_importance_finds_the_one_feature_that_matters():
    findings = findings_of()
    before = findings.dataset.test.features.copy()
    rises = measures.importance(
        measures.Answers.of(findings.dataset, findings.predict), findings.dataset, findings.predict
    )
    assert rises == pytest.approx([np.sqrt(18 + 1 / 3) - np.sqrt(1 / 3), 0, 0], rel=0.15)
    assert (findings.dataset.test.features == before).all()


def test_importance_finds_a_feature_that_is_constant_in_the_latest_rows():
    findings = findings_of(split="ordered")
    test = findings.dataset.test
    test.features[:, 0], test.target[:] = 1, 3
    assert (
        measures.importance(
            measures.Answers.of(findings.dataset, findings.predict),
            findings.dataset,
            findings.predict,
        )[0]
        > 3
    )


def test_coverage_is_measured_and_not_taken_from_the_aim(render):
    findings = findings_of(rows=4000, reach=0.5)
    test = findings.dataset.test
    inside = np.abs(test.target - 3 * test.features[:, 0]) <= 0.5
    text = words(render(findings))
    assert f"They held {inside.mean():.1%} of 1,000 test rows, with a mean width of 1.000" in text
    assert "The gap from the aim is beyond" in text
    assert f"The 90% intervals held only {inside.mean():.1%}" in text.partition("Scores")[0]
    for rows in np.split(np.argsort(test.features[:, 0]), 5):
        assert f"200 {inside[rows].mean():.1%} 1.000" in text


def test_time_ordered_coverage_is_no_promise_and_is_given_by_period(render):
    findings = findings_of(reach=1, split="ordered")
    findings.dataset.test.target[-20:] += 10
    text = words(render(findings))
    assert "They held 80.0%" in text
    assert "not a promise" in text
    assert "chance" not in text
    assert "1 (earliest) 20 100.0%" in text
    assert "5 (latest) 20 0.0%" in text


def test_a_band_that_falls_short_is_named_though_the_whole_does_not(render):
    findings = findings_of(rows=4000, reach=1)
    test = findings.dataset.test
    test.target[np.argsort(test.features[:, 0])[-100:]] += 10
    text = words(render(findings))
    assert "They held 90.0%" in text
    assert "they held only 50.0%" in text
    assert "intervals held only" not in text


@pytest.mark.parametrize("given", [{"recipe": DataRecipe(test_rows=(1,))}, {"separate_test": True}])
def test_rows_that_the_user_chose_are_called_neither_random_nor_the_latest(render, given):
    for split in ("random", "ordered"):
        text = words(render(findings_of(reach=1, split=split, **given)))
        assert not re.search("at random|latest|chance|in order", text)


def test_without_test_rows_nothing_is_claimed(render):
    text = words(render(findings_of(reach=1, test=0)))
    assert "the error on new rows is unknown" in text
    assert "coverage was not measured" in text
    assert "training rows, which flatter the model" in text


@pytest.mark.parametrize(("rows", "width"), [(4, 1), (600, 500), (1_000_000, 1)])
def test_size_and_work_are_bounded(render, rows, width):
    findings, asked = findings_of(rows, width, reach=1), []

    def predict(encoded):
        asked.append(len(encoded))
        return findings.predict(encoded)

    assert len(render(replace(findings, predict=predict))) < 200_000
    assert sum(asked) <= 150_000


@pytest.mark.parametrize("curve", [[], [0.0], [1.0, float("inf"), float("nan")], [0.0] * 5000])
def test_a_constant_target_and_odd_curves(render, curve):
    findings = findings_of(width=1)
    findings.dataset.test.target[:] = 5
    constant = replace(
        findings,
        predict=lambda encoded: np.full((3, len(encoded)), 5.0),
        scores={"test": scores([5, 5], [5, 5])},
        curves={"train": curve},
    )
    assert "R² n/a" in words(render(constant))


@example(1e15, -3)
@example(-0.001, -6)
@given(st.floats(-1e30, 1e30), st.floats(-9, 9))
def test_ticks_lie_on_the_axis_and_differ(low, power):
    ticks = Axis.over("", np.array([low, low + max(abs(low), 1) * 10**power])).ticks
    assert 2 <= len(ticks) == len({label for _, label in ticks}) <= 7
    assert all(0 <= at <= 100 and len(label) <= 9 for at, label in ticks)


def test_an_offset_moves_from_the_ticks_to_the_title():
    axis = Axis.over("price", np.array([1e9, 1e9 + 4]))
    assert axis.heading == "price, counted from 1,000,000,000"
    assert [label for _, label in axis.ticks] == ["0", "1", "2", "3", "4"]


def test_loads_no_tensorflow():
    code = "import sys, mlpserve_training.report; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], timeout=120).returncode == 0


def test_in_a_browser_text_stays_text_and_the_page_fits_a_phone(tmp_path, visit):  # noqa: F811
    name = MARKUP + "w" * 200
    findings = findings_of(
        width=1, reach=1, features=[Number(name=name)], target=name, notes=(name,), cautions=(name,)
    )
    findings = replace(findings, name=name, loss=name, facts={name: name})
    write_report(tmp_path / "report.html", findings)
    page = visit((tmp_path / "report.html").as_uri(), viewport={"width": 360, "height": 740})
    assert page.inner_text("h1") == name
    assert page.locator("script, img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.locator("path.dots").first.bounding_box()["width"] > 100
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light


@pytest.mark.parametrize("values", [[34, 45], [45], [0.0011, 0.0012], [3, 3e9]])
def test_a_log_axis_of_any_length_has_ticks(values):
    places = [at for at, _ in Axis.over("", np.array(values, dtype=float), log=True).ticks]
    assert len(places) >= 2
    assert all(0 <= at <= 100 for at in places)
