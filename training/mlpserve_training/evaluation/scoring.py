"""Scoring a fitted model on rows that it did not train on, beside the baselines."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mlpserve.features.encoded import Matrix
from mlpserve.scoring.scores import scores
from mlpserve_training.data.dataset import Dataset, Part
from mlpserve_training.evaluation import measures
from mlpserve_training.evaluation.baselines import Baseline, fit_baselines, sample
from mlpserve_training.evaluation.measures import Predict
from mlpserve_training.evaluation.verdict import Verdict, beats_the_mean, verdict
from mlpserve_training.fitting.fitted import Fitted
from mlpserve_training.recipe.sections import Recipe

_SCORED_TRAINING_ROWS = 200_000


@dataclass(frozen=True)
class Evaluation:
    scores: dict[str, dict[str, float | None]]  # by "train", "validation" and "test"
    baselines: tuple[Baseline, ...]  # on the test rows or, with none, on validation rows
    verdict: Verdict
    aim: float | None  # the intervals' nominal coverage, if there are intervals
    coverage: measures.Coverage | None  # on the test rows

    @property
    def metrics(self) -> dict[str, Any]:
        """Return the scores in the form that the manifest holds."""
        found: dict[str, Any] = {"baselines": {one.name: one.scores for one in self.baselines}}
        if self.aim:
            share, width = (getattr(self.coverage, key, None) for key in ("share", "width"))
            found["intervals"] = {"nominal": self.aim, "coverage": share, "width": width}
        return self.scores | found


def evaluate(dataset: Dataset, recipe: Recipe, fitted: Fitted, predict: Predict) -> Evaluation:
    train, test = dataset.train, dataset.test
    fit_rows, held_rows = fitted.folds[-1]
    seen = sample(train.take(fit_rows) if len(fitted.folds) == 1 else train, _SCORED_TRAINING_ROWS)
    scored = {"train": scores(seen.target, predict(seen.features)[0], seen.weights)}
    unseen = []  # held-out rows and their predictions
    if len(held_rows):
        predictions = fitted.held_predictions or [predict(train.features[held_rows])[0]]
        # With no test rows, use only the fold on which the baselines are scored.
        used = slice(None) if len(test) else slice(-1, None)
        rows = train.take(np.concatenate([held for _, held in fitted.folds[used]]))
        scored["validation"] = scores(rows.target, np.concatenate(predictions[used]), rows.weights)
        every = train.take(np.concatenate([held for _, held in fitted.folds]))
        unseen.append((every, np.concatenate(predictions)))
    aim, coverage = recipe.serving.coverage if recipe.intervals else None, None
    if len(test):
        answers = measures.Answers("test", test, predict(test.features))
        scored["test"] = scores(answers.actual, answers.predicted, test.weights)
        unseen.append((test, answers.predicted))
        coverage = measures.overall(answers) if aim else None
    else:
        train, test = train.take(fit_rows), train.take(held_rows)
    baselines = fit_baselines(dataset, train, test, recipe.seed)
    part = "test" if "test" in scored else "validation"
    mean = float(np.average(train.target, weights=train.weights))
    useful = bool(unseen) and beats_the_mean([_weighted(*pair, mean) for pair in unseen], 0)
    judged = verdict(scored.get(part, {}).get("rmse"), baselines, part, useful)
    return Evaluation(scored, baselines, judged, aim, coverage)


def _weighted(rows: Part, predicted: Matrix, mean: float) -> tuple[Matrix, Matrix]:
    """Centre actual values and predictions on the mean, and scale them by each weight's root."""
    root = 1 if rows.weights is None else np.sqrt(rows.weights)
    return root * (rows.target - mean), root * (predicted - mean)
