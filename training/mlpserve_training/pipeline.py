"""Training from start to finish: prepare, fit, evaluate, package, publish.

`job.plan` prepares, since that needs no TensorFlow and so fails quickly. The rest is here.
"""

import math
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from mlpserve.bundles import inventory, rollout
from mlpserve.bundles.bundle import KERAS, RECIPE, REPORT, Bundle
from mlpserve.bundles.manifest import Bound
from mlpserve.bundles.seal import seal
from mlpserve.bundles.store import Store
from mlpserve.errors import InvalidBundle, InvalidInput
from mlpserve.prediction import OUTPUTS
from mlpserve_training.backend import keras, tf
from mlpserve_training.evaluation.baselines import sample
from mlpserve_training.evaluation.measures import Predict
from mlpserve_training.evaluation.scoring import Evaluation, evaluate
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

_HURRIED = "The time limit cut training short, so another run may differ."
_BOUND_ROWS = 200_000


def run(
    job: TrainingJob, store: Store, promote: bool = False, progress: Progress | None = None
) -> Trained:
    """Train and publish. If anything fails or is interrupted, nothing is published."""
    with store.stage(job.name) as folder:
        began = time.monotonic()
        fitted = fit_model(job, progress)
        seconds = time.monotonic() - began
        predict = _export(folder, job, fitted)
        evaluation = evaluate(job.dataset, job.recipe, fitted, predict)
        _package(folder, job, fitted, predict, evaluation, seconds)
        useless = evaluation.verdict.outcome == "useless"
        bundle = store.publish(folder, job.name, may_go_live=not useless)
    live, breaks = _go_live(store, bundle, promote)
    return Trained(
        name=job.name,
        version=bundle.version,
        path=bundle.path,
        rows=job.dataset.rows_read,
        features=job.dataset.schema.features,
        metrics=evaluation.metrics,
        verdict=evaluation.verdict.sentence,
        cautions=_cautions(job, fitted, evaluation),
        bounds=bundle.manifest.bounds,
        useless=useless,
        live=live,
        breaks=breaks,
    )


def fit_model(job: TrainingJob, progress: Progress | None = None) -> Fitted:
    recipe = job.recipe
    deadline = time.monotonic() + (recipe.time_limit or math.inf)
    if recipe.network is None:
        return train_ensemble(job.dataset, recipe, deadline, progress)
    return train_network(job.dataset, recipe, recipe.network, deadline, progress)


def _export(folder: Path, job: TrainingJob, fitted: Fitted) -> Predict:
    """Write the model's files. Scores then come from the graph that will be served."""
    schema = job.dataset.schema
    fitted.model.save(folder / KERAS)
    engine = export(folder, fitted.model, fitted.model, schema, job.dataset.train.features)
    return lambda encoded: engine.run(schema.graph_input(encoded))


def _package(
    folder: Path,
    job: TrainingJob,
    fitted: Fitted,
    predict: Predict,
    evaluation: Evaluation,
    seconds: float,
) -> None:
    """Write the recipe, the report and, last, the manifest."""
    (folder / RECIPE).write_text(to_toml(job.recipe), "utf-8")
    findings = Findings(
        job.name,
        job.dataset,
        predict,
        evaluation.scores,
        evaluation.baselines,
        curves=fitted.curves,
        loss=fitted.loss,
        kept_epoch=int(fitted.fit.kept_epochs[0]) if len(fitted.folds) == 1 else None,
        layers=fitted.layers,
        members=fitted.members,
        cautions=[_HURRIED] * fitted.fit.hurried,
        coverage=evaluation.aim,
        facts={"Seed": str(job.recipe.seed), "Fitting time": f"{seconds:.1f} s"} | fitted.facts,
        verdict=evaluation.verdict,
    )
    write_report(folder / REPORT, findings)
    seal(
        folder,
        job.dataset.schema,
        outputs=tuple(name for name in OUTPUTS if name in fitted.model.output),
        bounds=_inferred_bounds(job, fitted, predict),
        training_rows=job.dataset.train.features,
        metrics=evaluation.metrics,
        provenance=_provenance(job, fitted, seconds),
    )


def _inferred_bounds(job: TrainingJob, fitted: Fitted, predict: Predict) -> tuple[Bound, ...]:
    declared, used = job.recipe.serving.bounds, fitted.bounds
    answers = predict(sample(job.dataset.train, _BOUND_ROWS).features)[0]
    ends = {"lowest": (used.minimum, declared.minimum), "highest": (used.maximum, declared.maximum)}
    return tuple(
        Bound(side=side, value=value, reached=bool((answers == value).any()))
        for side, (value, asked) in ends.items()
        if value is not None and asked is None
    )


def _cautions(job: TrainingJob, fitted: Fitted, evaluation: Evaluation) -> tuple[str, ...]:
    found = [*job.dataset.cautions, *[_HURRIED] * fitted.fit.hurried]
    if evaluation.verdict.outcome in ("loses", "useless"):
        found.append(evaluation.verdict.sentence)
        if job.recipe.preset == "fast":
            found.append("The fast preset gives up accuracy; try --preset default.")
    if evaluation.coverage and evaluation.aim:
        found += filter(None, [shortfall(evaluation.coverage, evaluation.aim)])
    return tuple(found)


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
