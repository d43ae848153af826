"""The report's charts, one function each."""

from collections.abc import Sequence

import numpy as np

from mlpserve.base.formatting import figure
from mlpserve.charts.axis import Axis
from mlpserve.charts.chart import Chart, Series, Tone
from mlpserve.features.encoded import Matrix
from mlpserve_training.evaluation.baselines import sample
from mlpserve_training.evaluation.measures import Answers
from mlpserve_training.report.findings import Findings

_MAX_DOTS = 2000
_CURVE_POINTS = 400
_BINS = 40
_LOG_SPAN = 20  # Losses that fall by more than this factor get a log axis.


def accuracy(answers: Answers, target: str, *, in_order: bool) -> list[Chart]:
    count = len(answers.actual)
    shown = np.unique(np.linspace(0, count - 1, _MAX_DOTS).astype(int))
    rows = f"{len(shown):,} {answers.part} rows"
    actual, predicted = answers.actual[shown], answers.predicted[shown]
    axis = Axis.over("", actual, predicted)
    ends = np.array([axis.low, axis.high])
    span = np.array([predicted.min(), predicted.max()])
    charts = [
        Chart(
            "Predicted against actual",
            f"{rows}. A perfect model would put every one on the line.",
            Axis(f"actual {target}", axis.low, axis.high),
            Axis(f"predicted {target}", axis.low, axis.high),
            [Series("dots", "main", actual, predicted), Series("line", "guide", ends, ends)],
        ),
        Chart.of(
            "Residuals",
            "A bend means a pattern that the model missed; a fan, an error that grows.",
            f"predicted {target}",
            "actual minus predicted",
            [
                Series("dots", "main", predicted, actual - predicted),
                Series("line", "guide", span, np.zeros(2)),
            ],
        ),
        _histogram(answers.actual - answers.predicted),
    ]
    if in_order:
        place = np.linspace(0, 100, len(shown))
        charts.append(
            Chart.of(
                "Residuals in order",
                "A drift away from the line means that the model is going out of date.",
                f"percent of the way through the {answers.part} rows",
                "actual minus predicted",
                [
                    Series("dots", "main", place, actual - predicted),
                    Series("line", "guide", np.array([0.0, 100.0]), np.zeros(2)),
                ],
            )
        )
    return charts


def _histogram(residuals: Matrix) -> Chart:
    low, median, high = np.quantile(residuals, [0.005, 0.5, 0.995], method="nearest")
    bins = min(_BINS, max(round(len(residuals) ** 0.5), 3))
    half = max((high - low) / 2, abs(median) * 1e-6) or 0.5
    edges = np.linspace(-half, half, bins + 1) + (low + high) / 2
    counts, _ = np.histogram(residuals.clip(edges[0], edges[-1]), edges)
    outline = Series("area", "main", edges.repeat(2), np.r_[0.0, counts.repeat(2), 0.0])
    caption = (
        f"Half of the errors are within {figure(np.median(np.abs(residuals)), 3)}, and the "
        f"largest is {figure(np.abs(residuals).max(), 3)}. The two end bars include the outliers."
    )
    x_axis = Axis.over("actual minus predicted", edges)
    y_axis = Axis.over("rows", outline.y, whole=True)
    return Chart("Spread of the residuals", caption, x_axis, y_axis, [outline])


def fitted_curve(findings: Findings, target: str) -> Chart | None:
    """Plot the prediction against the feature, if the model's only feature is a number."""
    dataset = findings.dataset
    feature, *others = dataset.schema.features
    if others or not feature.numeric:
        return None
    train, test = sample(dataset.train, _MAX_DOTS), sample(dataset.test, _MAX_DOTS // 2)
    seen = np.r_[train.features[:, 0], test.features[:, 0]]
    if np.isnan(seen).all():
        return None
    grid = np.linspace(np.nanmin(seen), np.nanmax(seen), _CURVE_POINTS)
    predicted, *interval = findings.predict(grid[:, None])
    series = []
    if interval:
        outline = np.r_[grid, grid[::-1]], np.r_[interval[0], interval[1][::-1]]
        series.append(Series("area", "main", *outline, "interval"))
    series.append(Series("dots", "main", train.features[:, 0], train.target, "train"))
    if len(test):
        series.append(Series("dots", "second", test.features[:, 0], test.target, "test"))
    series.append(Series("line", "ink", grid, predicted, "model"))
    caption = f"The model's answer for each value, over {len(train) + len(test):,} of the rows."
    return Chart.of("Fitted curve", caption, feature.name, target, series)


def learning_curves(findings: Findings) -> Chart | None:
    series = []
    for name, curve in findings.curves.items():
        if len(curve):
            kept = np.unique(np.linspace(0, len(curve) - 1, 2 * _CURVE_POINTS).astype(int))
            losses = np.asarray(curve, dtype=np.float64)[kept]
            tone: Tone = "main" if name == "train" else "second"
            series.append(
                Series("line" if len(curve) > 1 else "dots", tone, kept + 1.0, losses, name)
            )
    if not series:
        return None
    losses = np.concatenate([line.y for line in series])
    losses = losses[np.isfinite(losses)]
    log = bool(len(losses) and 0 < losses.min() < losses.max() / _LOG_SPAN)
    y_axis = Axis.over(findings.loss + (", log scale" if log else ""), losses, log=log)
    if len(losses):
        series += _kept_marks(findings.kept_epochs, np.array([losses.min(), losses.max()]))
    x_axis = Axis.over("epoch", *(line.x for line in series), whole=True)
    caption = (
        "A validation loss that rises while the training loss falls means overfitting."
        if "validation" in findings.curves
        else "No rows were held back for validation."
    )
    if findings.members > 1:
        caption = f"The mean of the {findings.members} networks. {caption}"
    return Chart("Learning curves", caption, x_axis, y_axis, series)


def _kept_marks(kept_epochs: Sequence[int], height: Matrix) -> list[Series]:
    """An upright line at each epoch that some network kept, with one entry in the legend."""
    epochs = sorted(set(kept_epochs))
    label = f"weights kept: epoch{'s' * (len(epochs) > 1)} {', '.join(map(str, epochs))}"
    return [
        Series("line", "guide", np.full(2, float(epoch)), height, "" if index else label)
        for index, epoch in enumerate(epochs)
    ]
