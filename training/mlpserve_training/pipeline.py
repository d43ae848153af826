"""One job from start to finish: fit, export, verify, score, report and publish."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from mlpserve.bundles import inventory, rollout
from mlpserve.bundles.bundle import KERAS, RECIPE, REPORT, Bundle
from mlpserve.bundles.seal import seal
from mlpserve.bundles.store import Store
from mlpserve.errors import InvalidBundle, InvalidInput
from mlpserve.features.encoded import Matrix
from mlpserve.scoring.scores import scores
from mlpserve_training.backend import keras, tf
from mlpserve_training.data.dataset import Dataset
from mlpserve_training.evaluation import measures
from mlpserve_training.evaluation.baselines import Baseline, fit_baselines, sample, verdict
from mlpserve_training.export.model_files import export
from mlpserve_training.fitting.ensemble import train_ensemble
from mlpserve_training.fitting.fitted import Fitted
from mlpserve_training.fitting.loop import Progress
from mlpserve_training.fitting.single_network import train_network
from mlpserve_training.job import TrainingJob
from mlpserve_training.recipe.toml_file import to_toml
from mlpserve_training.report import Findings, write_report
from mlpserve_training.report.intervals import shortfall
from mlpserve_training.result import Trained

_SCORED_TRAINING_ROWS = 200_000

Predict = Callable[[Matrix], Matrix]  # an encoded matrix to `[outputs, rows]`


def fit_model(job: TrainingJob, progress: Progress | None = None) -> Fitted:
    recipe = job.recipe
    deadline = time.monotonic() + (recipe.time_limit or math.inf)
    if recipe.network is None:
        return train_ensemble(job.dataset, recipe, deadline, progress)
    return train_network(job.dataset, recipe, recipe.network, deadline, progress)


def run(
    job: TrainingJob, store: Store, promote: bool = False, progress: Progress | None = None
) -> Trained:
    """Train and publish. If anything fails or is interrupted, nothing is published."""
    dataset, recipe, schema = job.dataset, job.recipe, job.dataset.schema
    with store.stage(job.name) as folder:
        began = time.monotonic()
        fitted = fit_model(job, progress)
        seconds = time.monotonic() - began
        predict = _write_model(folder, fitted, dataset)
        (folder / RECIPE).write_text(to_toml(recipe), "utf-8")

        scored, baselines = _score(job, fitted, predict)
        part = "test" if "test" in scored else "validation"
        judged = verdict(scored.get(part, {}).get("rmse"), baselines, part)
        cautions = []
        if fitted.fit.hurried:
            cautions.append("The time limit cut training short, so another run may differ.")
        intervals = recipe.intervals
        metrics: dict[str, Any] = scored | {"baselines": {b.name: b.scores for b in baselines}}
        short = None
        if intervals:
            metrics["intervals"], short = _coverage(job, predict)
        findings = Findings(
            job.name,
            dataset,
            predict,
            scored,
            baselines,
            curves=fitted.curves,
            loss=fitted.loss,
            kept_epoch=int(fitted.fit.kept_epochs[0]) if len(fitted.folds) == 1 else None,
            layers=fitted.layers,
            members=fitted.members,
            cautions=cautions,
            coverage=recipe.serving.coverage if intervals else None,
            facts={"Seed": str(recipe.seed), "Fitting time": f"{seconds:.1f} s"} | fitted.facts,
        )
        write_report(folder / REPORT, findings)
        seal(
            folder,
            schema,
            intervals=intervals,
            training_rows=dataset.train.features,
            metrics=metrics,
            provenance=_provenance(job, fitted, seconds),
        )
        bundle = store.publish(folder, job.name)
    live, breaks = _go_live(store, bundle, promote)
    losing = [judged.sentence] if judged.outcome == "loses" else []
    if losing and recipe.preset == "fast":
        losing.append("The fast preset gives up accuracy; try --preset default.")
    return Trained(
        name=job.name,
        version=bundle.version,
        path=bundle.path,
        rows=dataset.rows_read,
        features=schema.features,
        metrics=metrics,
        verdict=judged.sentence,
        cautions=(*dataset.cautions, *cautions, *losing, *filter(None, [short])),
        live=live,
        breaks=breaks,
    )


def _write_model(folder: Path, fitted: Fitted, dataset: Dataset) -> Predict:
    fitted.model.save(folder / KERAS)
    engine = export(folder, fitted.model, fitted.model, dataset.schema, dataset.train.features)
    return lambda encoded: engine.run(dataset.schema.graph_input(encoded))


def _score(
    job: TrainingJob, fitted: Fitted, predict: Predict
) -> tuple[dict[str, dict[str, float | None]], tuple[Baseline, ...]]:
    """The model's scores by part, and the baselines' on the same test or validation rows."""
    dataset, train, test = job.dataset, job.dataset.train, job.dataset.test
    fit_rows, held_rows = fitted.folds[-1]
    seen = sample(train.take(fit_rows) if len(fitted.folds) == 1 else train, _SCORED_TRAINING_ROWS)
    scored = {"train": scores(seen.target, predict(seen.features)[0])}
    if fitted.held_predictions is not None:
        # With no test rows, only the fold that the baselines are scored on.
        used = slice(None) if len(test) else slice(-1, None)
        rows = np.concatenate([held for _, held in fitted.folds[used]])
        guesses = np.concatenate(fitted.held_predictions[used])
        scored["validation"] = scores(train.target[rows], guesses)
    elif len(held_rows):
        scored["validation"] = scores(
            train.target[held_rows], predict(train.features[held_rows])[0]
        )
    if len(test):
        scored["test"] = scores(test.target, predict(test.features)[0])
    else:
        train, test = train.take(fit_rows), train.take(held_rows)
    return scored, fit_baselines(dataset, train, test, job.recipe.seed)


def _coverage(job: TrainingJob, predict: Predict) -> tuple[dict[str, float | None], str | None]:
    """The intervals' aim, their coverage and mean width on the test rows, and any caution."""
    test, aim = job.dataset.test, job.recipe.serving.coverage
    if not len(test):
        return {"nominal": aim, "coverage": None, "width": None}, None
    found = measures.overall(measures.Answers("test", test, predict(test.features)))
    return {"nominal": aim, "coverage": found.share, "width": found.width}, shortfall(found, aim)


def _provenance(job: TrainingJob, fitted: Fitted, seconds: float) -> dict[str, Any]:
    dataset, table = job.dataset, job.recipe.data.table
    return {
        "table": table and Path(table).name,
        "rows": dataset.rows_read,
        "training_rows": len(dataset.train),
        "test_rows": len(dataset.test),
        "split": dataset.split,
        "seed": job.recipe.seed,
        "preset": job.recipe.preset,
        "parameters": sum(layer.parameters for layer in fitted.layers),
        "epochs": len(fitted.fit.train_loss),
        "fitting_seconds": round(seconds, 2),
        "trained_on": "gpu" if tf.config.get_visible_devices("GPU") else "cpu",
        "tensorflow": tf.__version__,
        "keras": keras.__version__,
    }


def _go_live(store: Store, bundle: Bundle, promote: bool) -> tuple[bool, tuple[str, ...]]:
    """Whether the new version is live and, if not, what stands in the way of promoting it."""
    if promote:
        with suppress(InvalidInput, InvalidBundle):  # the reasons are gathered below
            rollout.promote(store, bundle.name, int(bundle.version))
    if inventory.role_of(bundle) == "live":
        return True, ()
    return False, tuple(rollout.obstacles(store, bundle.name, bundle.manifest))
