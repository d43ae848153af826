import sys

import numpy as np

from mlpserve_training.backend import tf
from mlpserve_training.networks.dense import DenseStack
from mlpserve_training.recipe.sections import Layer, Network


def compiled_gradients():
    """Return the gradients of a small stack, and the operators that computed them."""
    networks = [Network(layers=[Layer(units=n), Layer(units=3)]) for n in (4, 6)]
    stack = DenseStack(networks, 3, lambda values: values, seed=1)
    weights = [tf.constant(weight.start) for weight in stack.weights]
    rows = tf.constant(np.random.default_rng(0).normal(size=(1, 20, 3)), tf.float32)

    @tf.function(jit_compile=True, autograph=False)
    def gradients():
        return tf.gradients(tf.square(stack.forward(weights, rows, None)), weights)

    operators = {op.type for op in gradients.get_concrete_function().graph.get_operations()}
    return np.concatenate([np.ravel(gradient) for gradient in gradients()]), operators


def test_gradients_are_the_same_without_the_private_xla_barrier(monkeypatch):
    expected, operators = compiled_gradients()
    assert "XlaOptimizationBarrier" in operators
    monkeypatch.setitem(sys.modules, "tensorflow.compiler.tf2xla.ops.gen_xla_ops", None)
    found, operators = compiled_gradients()
    assert "XlaOptimizationBarrier" not in operators
    assert expected.any()
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)
