"""Training the one network that a recipe states."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mlpserve.features.encoded import Matrix
from mlpserve_training.backend import keras, tf
from mlpserve_training.data.dataset import Dataset
from mlpserve_training.data.split import holdout
from mlpserve_training.fitting.fitted import Fitted, require_finite
from mlpserve_training.fitting.intervals import SOFTPLUS_HEAD, HeldOut, calibrated, with_pinball
from mlpserve_training.fitting.loop import Fit, FitSettings, Loss, Progress, fit
from mlpserve_training.fitting.optimisers import Optimiser
from mlpserve_training.networks.dense import DenseStack, dense
from mlpserve_training.networks.encoding import Encoder, Floats
from mlpserve_training.networks.outputs import TargetScale, answers, named
from mlpserve_training.networks.summary import LayerSummary
from mlpserve_training.recipe.sections import Fitting, Network, Recipe


class NetworkFitter:
    """Splits and encodes a recipe's rows once, so that many networks can be fitted on them."""

    def __init__(self, dataset: Dataset, recipe: Recipe) -> None:
        self.dataset, self.recipe = dataset, recipe
        fitting, train = recipe.fitting, dataset.train
        share, last = fitting.validation_fraction, fitting.validation == "last"
        self.fold = holdout(train, dataset.split, share, recipe.seed, last)
        self.features = train.inputs(dataset.schema)
        self.encoder = Encoder(dataset, self.features[self.fold[0]], recipe.preprocessing.scaling)
        self.scale = TargetScale.of(train.target[self.fold[0]], recipe.preprocessing)
        self.inputs: Floats = np.asarray(self.encoder.scale(self.features))
        self.target = self.scale.apply(train.target)
        self.unit = float(self.target.std()) or 1.0

    def fit(
        self,
        networks: Sequence[Network],
        rates: Sequence[float],
        deadline: float = math.inf,
        progress: Progress | None = None,
    ) -> tuple[DenseStack, Fit]:
        fitting, seed = self.recipe.fitting, self.recipe.seed
        loss, outputs = _loss(fitting, self.scale), 1
        if self.recipe.intervals:
            loss, outputs = with_pinball(loss, self.recipe.serving.coverage, self.unit), 3
        stack = DenseStack(networks, self.encoder.width, self.encoder.expand, seed, outputs)
        settings = FitSettings(
            loss=loss,
            optimiser=Optimiser(
                fitting.optimiser,
                momentum=fitting.momentum if fitting.optimiser == "sgd" else 0.9,
                weight_decay=fitting.weight_decay if fitting.optimiser == "adamw" else 0,
            ),
            rates=rates,
            batch_size=fitting.batch_size,
            epochs=fitting.epochs,
            seed=seed,
            patience=fitting.patience,
            keep_best=fitting.keep == "best",
            deadline=deadline,
        )
        weights = self.dataset.train.weights
        return stack, fit(stack, self.inputs, self.target, [self.fold], settings, progress, weights)


def train_network(
    dataset: Dataset, recipe: Recipe, network: Network, deadline: float, progress: Progress | None
) -> Fitted:
    fitter = NetworkFitter(dataset, recipe)
    stack, result = fitter.fit([network], [recipe.fitting.rate], deadline, progress)
    require_finite(result, "try a lower fitting.rate, or scale the features and the target")
    weights = stack.member(result.weights, 0)
    # These are views of `result.weights`, so the intervals are calibrated on the same network.
    weights[0][0][:], weights[0][1][:] = fitter.encoder.average_unseen(*weights[0])

    features = keras.Input((fitter.features.shape[1],), dtype="float64", name="features")
    values = fitter.encoder.expand(fitter.encoder.scale(features))
    layers = []
    for at, (layer, (kernel, bias)) in enumerate(zip(network.layers, weights, strict=False), 1):
        values = dense(values, kernel, bias, layer.activation, f"dense_{at}")
        layers.append(LayerSummary("dense", layer.units, kernel.size + bias.size, layer.activation))
        if layer.dropout:
            layers.append(LayerSummary(f"dropout {layer.dropout:g}", layer.units, 0))
    kernel, bias = weights[-1]
    layers.append(LayerSummary("output", len(bias), kernel.size + bias.size, "linear"))
    if recipe.intervals:
        rows = result.held_rows[0]
        kept = [*map(tf.constant, result.weights)]

        def rerun(_: slice, inputs: Matrix) -> Floats:
            return np.asarray(stack.forward(kept, fitter.encoder.scale(inputs)[None], None)[0])

        held = HeldOut(fitter.features[rows], fitter.target[rows], result.held_outputs[0], rerun)
        parts = dense(values, kernel @ SOFTPLUS_HEAD, bias @ SOFTPLUS_HEAD, "linear", "output")
        scaled = calibrated(features, parts, dataset.schema, held, recipe.serving.coverage)
    else:
        scaled = dense(values, kernel, bias, "linear", "output")
    outputs = named(answers(features, scaled, fitter.scale, dataset.schema, recipe.serving))
    loss = {"mse": "MSE", "mae": "MAE", "huber": "Huber loss"}[recipe.fitting.loss]
    model = keras.Model(features, outputs, name="network")
    measured, bounds = f"{loss} of {fitter.scale.name}", recipe.serving.bounds
    return Fitted(model, [fitter.fold], None, result, measured, layers, bounds=bounds)


def _loss(fitting: Fitting, scale: TargetScale) -> Loss:
    def loss(outputs: Any, target: Any) -> Any:
        error = outputs[..., 0] - target
        if fitting.loss == "mse":
            return tf.square(error)
        if fitting.loss == "mae":
            return tf.abs(error)
        inner = tf.minimum(tf.abs(error), fitting.huber_delta / scale.spread)
        return inner * (tf.abs(error) - inner / 2)

    return loss
