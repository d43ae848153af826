import time
from dataclasses import replace

import numpy as np
import pytest

from mlpserve_training.backend import keras, tf
from mlpserve_training.fitting.loop import FitSettings, fit
from mlpserve_training.fitting.optimisers import Optimiser
from mlpserve_training.networks.dense import DenseStack
from mlpserve_training.recipe.sections import Layer, Network

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(70, 3)).astype(np.float32)
Y = (np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + RANDOM.normal(size=70)).astype(np.float32)
FOLD = np.arange(50), np.arange(50, 70)
PLAN = FitSettings(
    lambda outputs, target: tf.square(outputs[..., 0] - target),
    Optimiser(),
    rates=[0.01],
    batch_size=16,
    epochs=5,
    seed=0,
)


def net(*layers):
    return Network(layers=[Layer(units=units, activation=name) for units, name in layers])


def stack_of(*networks):
    return DenseStack(networks, 3, lambda values: values, seed=1)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (Optimiser("sgd", momentum=0.5), lambda: keras.optimizers.SGD(0.01, momentum=0.5)),
        (Optimiser("rmsprop"), lambda: keras.optimizers.RMSprop(0.01)),
        (Optimiser("adam"), lambda: keras.optimizers.Adam(0.01)),
        (Optimiser("adamw", weight_decay=0.5), lambda: keras.optimizers.AdamW(0.01, 0.5)),
    ],
    ids=["sgd", "rmsprop", "adam", "adamw"],
)
def test_each_optimiser_takes_the_steps_that_keras_takes(ours, theirs):
    stack = stack_of(net((4, "tanh")))
    weights = [keras.Variable(w) for pair in stack.member(starts(stack), 0) for w in pair]
    optimiser = theirs()
    for _ in range(5):
        with tf.GradientTape() as tape:
            guess = tf.tanh(tf.matmul(X[:50], weights[0]) + weights[1]) @ weights[2] + weights[3]
            loss = tf.reduce_mean(tf.square(guess[:, 0] - Y[:50]))
        optimiser.apply(tape.gradient(loss, weights), weights)
    result = fit(stack, X, Y, [FOLD], replace(PLAN, optimiser=ours, batch_size=64, keep_best=False))
    found = [w for pair in stack.member(result.weights, 0) for w in pair]
    for mine, expected in zip(found, weights, strict=True):
        np.testing.assert_allclose(mine, expected.numpy(), atol=2e-5)
    assert result.train_loss[-1, 0] == pytest.approx(float(loss), rel=1e-4)


def starts(stack):
    return [weight.start.copy() for weight in stack.weights]


def test_a_stacked_network_matches_itself_trained_alone():
    networks = [
        net((2, "linear"), (7, "sigmoid")),
        net((9, "relu"), (3, "tanh")),
        net((5, "selu"), (5, "linear")),
    ]
    rates, plan = [0.01, 0.03, 1e30], replace(PLAN, epochs=30, patience=3)
    stack = stack_of(*networks)
    together = fit(stack, X, Y, [FOLD], replace(plan, rates=rates))
    assert together.diverged.tolist() == [False, False, True]
    for index in (0, 1):
        single = stack_of(networks[index])
        alone = fit(single, X, Y, [FOLD], replace(plan, rates=[rates[index]]))
        assert alone.kept_epochs[0] == together.kept_epochs[index]
        pairs = zip(
            stack.member(together.weights, index), single.member(alone.weights, 0), strict=True
        )
        for (kernel, bias), (own_kernel, own_bias) in pairs:
            np.testing.assert_allclose(kernel, own_kernel, atol=1e-4)
            np.testing.assert_allclose(bias, own_bias, atol=1e-4)


def test_patience_stops_the_run_and_the_best_weights_are_kept():
    stack = stack_of(net((64, "relu")))
    result = fit(stack, X, Y, [FOLD], replace(PLAN, epochs=500, patience=10))
    best = int(result.held_loss.argmin()) + 1
    assert (result.kept_epochs[0], len(result.held_loss)) == (best, best + 10)
    outputs = stack.forward(result.weights, tf.constant(X[None, 50:]), None)[0, :, 0]
    assert np.mean((outputs - Y[50:]) ** 2) == pytest.approx(result.held_loss.min(), rel=1e-4)
    np.testing.assert_allclose(result.held_outputs[0][:, 0], outputs, atol=1e-5)


def test_a_member_never_learns_from_its_held_rows():
    folds = [FOLD, (np.arange(30, 70), np.arange(30))]
    spoilt, plan = Y.copy(), replace(PLAN, steps=4, keep_best=False)
    spoilt[50:] += 100
    clean, changed = (
        fit(stack_of(net(), net()), X, y, folds, plan).weights[0] for y in (Y, spoilt)
    )
    assert np.array_equal(clean[0], changed[0])
    assert not np.allclose(clean[1], changed[1])


def test_a_deadline_hurries_the_schedule_to_its_end():
    shares = []
    plan = replace(PLAN, epochs=10**6, deadline=time.monotonic() + 3)
    result = fit(stack_of(net()), X, Y, [FOLD], plan, shares.append)
    assert result.cut_short
    assert len(result.train_loss) < 10**5
    assert shares[-1] > 0.5


def test_a_group_keeps_its_averaged_weights_from_one_epoch_and_stops_when_overfitted():
    folds = [FOLD, (np.arange(30, 70), np.arange(30))]
    stack = stack_of(net((64, "relu")), net((64, "relu")))
    plan = replace(PLAN, epochs=900, steps=4, group_size=2, ema_decay=0.5, early_stop_after=5)
    result = fit(stack, X, Y, folds, plan)
    best = int(result.held_loss.mean(axis=1).argmin()) + 1
    assert result.kept_epochs.tolist() == [best, best]
    assert len(result.held_loss) == max(5, 3 * best)
    outputs = stack.forward(result.weights, tf.constant(X[None, 50:]), None)[0]
    np.testing.assert_allclose(result.held_outputs[0], outputs, atol=1e-5)


def test_dropout_acts_in_training_only():
    stack = stack_of(Network(layers=[Layer(units=500, activation="sigmoid", dropout=0.25)]))
    weights = starts(stack)
    weights[0][:], weights[2][:] = 0, 1  # every unit is 0.5, and the output is their sum
    rows = tf.constant(X[None])
    assert np.all(stack.forward(weights, rows, None) == 250)
    dropped = stack.forward(weights, rows, tf.constant([0, 1])).numpy()
    assert dropped.mean() == pytest.approx(250, rel=0.02)
    assert dropped.std() == pytest.approx(0.5 * (500 / 3) ** 0.5, rel=0.3)


@pytest.mark.parametrize(
    "name",
    ["normal", "uniform"]
    + [
        f"{family}_{kind}" for family in ("glorot", "he", "lecun") for kind in ("normal", "uniform")
    ],
)
def test_initialisers_spread_as_keras_does(name):
    network = Network(layers=[Layer(units=300, kernel=name)])
    ours = DenseStack([network], 100, None, seed=0).weights[0].start
    theirs = np.asarray(type(keras.initializers.get(name))(seed=0)((100, 300)))
    assert ours.std() == pytest.approx(theirs.std(), rel=0.03)
    assert np.abs(ours).max() == pytest.approx(np.abs(theirs).max(), rel=0.2)
