"""Training from start to finish: prepare, fit, evaluate, package, publish.

The first step is `job.plan`, which needs no TensorFlow, so that a bad table fails quickly.
"""

import math
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mlpserve.bundles import rollout
from mlpserve.bundles.bundle import KERAS, RECIPE, REPORT
from mlpserve.bundles.manifest import Bound
from mlpserve.bundles.seal import seal
from mlpserve.bundles.store import Store
from mlpserve.features.encoded import Matrix
from mlpserve.prediction import OUTPUTS
from mlpserve_training.backend import keras, tf
from mlpserve_training.data.dataset import Dataset
from mlpserve_training.data.split import pieces
from mlpserve_training.evaluation.baselines import sample
from mlpserve_training.evaluation.measures import Predict
from mlpserve_training.evaluation.scoring import Evaluation, evaluate
from mlpserve_training.export.model_files import export
from mlpserve_training.fitting.ensemble import train_ensemble
from mlpserve_training.fitting.fitted import Fitted
from mlpserve_training.fitting.loop import Progress, stage
from mlpserve_training.fitting.single_network import train_network
from mlpserve_training.job import TrainingJob
from mlpserve_training.recipe.toml_file import to_toml
from mlpserve_training.report import Findings, write_report
from mlpserve_training.report.intervals import shortfall
from mlpserve_training.result import Trained

_CUT_SHORT = "The time limit cut training short, so another run may differ."
_BOUND_ROWS = 200_000
_PIECE_ROWS = 4096


def run(
    job: TrainingJob, store: Store, promote: bool = False, progress: Progress | None = None
) -> Trained:
    """Train and publish. If anything fails or is interrupted, nothing is published."""
    with store.stage(job.name) as folder:
        scored, served, seconds = _fit_and_refit(job, progress)
        predict = _export(folder, job.dataset.whole or job.dataset, served)
        predict_scored = predict if served is scored else _in_keras(job.dataset, scored)
        evaluation = evaluate(job.dataset, job.recipe, scored, predict_scored)
        cautions = _cautions(job, scored.fit.cut_short or served.fit.cut_short, evaluation)
        _report(folder, job, scored, served, predict_scored, evaluation, cautions, seconds)
        _seal(folder, job, served, predict, evaluation, seconds)
        useless = evaluation.verdict.outcome == "useless"
        bundle = store.publish(folder, job.name, may_go_live=not useless)
    live, breaks = rollout.go_live(store, bundle, promote)
    return Trained(
        name=job.name,
        version=bundle.version,
        path=bundle.path,
        rows=job.dataset.rows_read,
        features=bundle.manifest.model_schema.features,
        metrics=evaluation.metrics,
        verdict=evaluation.verdict.sentence,
        cautions=cautions,
        refitted=served is not scored,
        bounds=bundle.manifest.bounds,
        useless=useless,
        live=live,
        breaks=breaks,
    )


def fit_model(
    job: TrainingJob,
    progress: Progress | None = None,
    deadline: float = math.inf,
    variants: tuple[str, ...] = (),
) -> Fitted:
    """Fit the recipe's network, or the default model's `variants`, on the training rows."""
    if job.recipe.network is None:
        return train_ensemble(job.dataset, job.recipe, deadline, progress, variants)
    return train_network(job.dataset, job.recipe, job.recipe.network, deadline, progress)


def _fit_and_refit(job: TrainingJob, progress: Progress | None) -> tuple[Fitted, Fitted, float]:
    """Return the model to score, the model to serve, and the seconds that they took."""
    began, limit = time.monotonic(), job.recipe.time_limit or math.inf
    if job.dataset.whole is None:
        scored = served = fit_model(job, progress, began + limit)
    else:
        scored = fit_model(job, stage(progress, 0, 0.5), began + limit / 2)
        refit = replace(job, dataset=job.dataset.whole)
        served = fit_model(refit, stage(progress, 0.5, 1), began + limit, scored.variants)
    return scored, served, time.monotonic() - began


def _export(folder: Path, dataset: Dataset, fitted: Fitted) -> Predict:
    """Write the model's files, and return the graph that will be served."""
    schema = dataset.schema
    fitted.model.save(folder / KERAS)
    engine = export(folder, fitted.model, fitted.model, schema, dataset.train.features)
    return lambda encoded: engine.run(schema.graph_input(encoded))


def _in_keras(dataset: Dataset, fitted: Fitted) -> Predict:
    """Predict with the Keras model, for one that is scored but never exported."""
    signature = [tf.TensorSpec([None, len(dataset.schema.graph_columns)], "float64")]
    model = tf.function(fitted.model, signature, autograph=False)

    def predict(encoded: Matrix) -> Matrix:
        found = [model(piece) for piece in pieces(dataset.schema.graph_input(encoded), _PIECE_ROWS)]
        return np.array([np.concatenate([one[n] for one in found])[:, 0] for n in _outputs(fitted)])

    return predict


def _outputs(fitted: Fitted) -> tuple[str, ...]:
    return tuple(name for name in OUTPUTS if name in fitted.model.output)


def _report(
    folder: Path,
    job: TrainingJob,
    fitted: Fitted,
    served: Fitted,
    predict: Predict,
    evaluation: Evaluation,
    cautions: tuple[str, ...],
    seconds: float,
) -> None:
    """Write the report. Its scores and charts describe `fitted`, which saw no test rows."""
    facts = {"Seed": str(job.recipe.seed), "Fitting time": f"{seconds:.1f} s"}
    findings = Findings(
        job.name,
        job.dataset,
        predict,
        evaluation.scores,
        evaluation.baselines,
        curves=fitted.curves,
        loss=fitted.loss,
        kept_epochs=fitted.fit.kept_epochs.tolist(),
        layers=served.layers,
        members=fitted.members,
        served_members=served.served_members,
        cautions=cautions,
        coverage=evaluation.aim,
        facts=facts | served.facts,
        refitted=served is not fitted,
        verdict=evaluation.verdict,
        table=job.recipe.data.table,
        serving=job.recipe.serving.model_copy(update={"bounds": served.bounds}),
    )
    write_report(folder / REPORT, findings)


def _seal(
    folder: Path,
    job: TrainingJob,
    fitted: Fitted,
    predict: Predict,
    evaluation: Evaluation,
    seconds: float,
) -> None:
    """Write the recipe and, last, the manifest."""
    (folder / RECIPE).write_text(to_toml(job.recipe), "utf-8")
    dataset = job.dataset.whole or job.dataset
    predicted = predict(sample(dataset.train, _BOUND_ROWS).features)[0]
    seal(
        folder,
        dataset.schema,
        outputs=_outputs(fitted),
        bounds=_inferred_bounds(job, fitted, predicted),
        training_rows=dataset.train.features,
        metrics=evaluation.metrics,
        provenance=_provenance(job, fitted, seconds),
    )


def _inferred_bounds(job: TrainingJob, fitted: Fitted, answers: Matrix) -> tuple[Bound, ...]:
    declared, used = job.recipe.serving.bounds, fitted.bounds
    ends = {"lowest": (used.minimum, declared.minimum), "highest": (used.maximum, declared.maximum)}
    return tuple(
        Bound(side=side, value=value, reached=bool((answers == value).any()))
        for side, (value, asked) in ends.items()
        if value is not None and asked is None
    )


def _cautions(job: TrainingJob, cut_short: bool, evaluation: Evaluation) -> tuple[str, ...]:
    found = [*job.dataset.cautions, *[_CUT_SHORT] * cut_short]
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
        "training_rows": len((dataset.whole or dataset).train),
        "refitted": dataset.whole is not None,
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
