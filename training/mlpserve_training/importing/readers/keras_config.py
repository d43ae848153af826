"""Checking a Keras model's description against an allow-list, before Keras builds any of it."""

import json
from collections.abc import Iterator
from typing import Any

from mlpserve.errors import InvalidInput, quote
from mlpserve_training.backend import keras

_CLASSES = frozenset(
    """
    Functional Model Sequential InputLayer
    Dense EinsumDense Activation ELU LeakyReLU PReLU ReLU Softmax Identity ActivityRegularization
    Normalization Rescaling BatchNormalization LayerNormalization RMSNormalization UnitNormalization
    StringLookup IntegerLookup CategoryEncoding Discretization Embedding Cast
    Dropout AlphaDropout GaussianDropout GaussianNoise Flatten Reshape
    Add Average Concatenate Dot Maximum Minimum Multiply Subtract
    Absolute Clip Divide Exp Expm1 GetItem Log Log1p Negative Power Sqrt Square TrueDivide
    Constant GlorotNormal GlorotUniform HeNormal HeUniform LecunNormal LecunUniform Ones Orthogonal
    RandomNormal RandomUniform TruncatedNormal VarianceScaling Zeros
    L1 L2 L1L2 MaxNorm MinMaxNorm NonNeg UnitNorm DTypePolicy FloatDTypePolicy Policy
    __ellipsis__ __keras_tensor__ __numpy__ __slice__ __tensor__ __tuple__ TensorShape
    """.split()  # noqa: SIM905
)
_MODULES = {
    *(None, "builtins", "keras", "keras.activations", "keras.constraints", "keras.dtype_policies"),
    *("keras.initializers", "keras.layers", "keras.regularizers", "keras.src.ops.numpy"),
    *("keras.src.models.functional", "keras.src.engine.functional", "keras.engine.functional"),
    *("keras.src.layers.core.tf_op_layer", "keras.layers.core.tf_op_layer"),
}
# Keras 2 saves `x * 2` and the like as a layer that names a function of TensorFlow.
_FUNCTIONS = frozenset(
    """
    __operators__.add __operators__.getitem cast clip_by_value concat expand_dims reshape squeeze
    math.abs math.add math.divide math.exp math.expm1 math.log math.log1p math.maximum math.minimum
    math.multiply math.negative math.pow math.reduce_mean math.reduce_sum math.sigmoid
    math.softplus math.sqrt math.square math.subtract math.tanh math.truediv nn.relu stack
    """.split()  # noqa: SIM905
)


def check(config: Any, compiled: dict[str, Any]) -> None:
    _refuse_unknown(config)
    _refuse_unsaved_inversion(config)
    loss = json.dumps(compiled.get("loss")).lower()
    if "entropy" in loss or "hinge" in loss:
        raise InvalidInput("the model is a classifier; only regressors can be served")
    for part in objects(config):
        settings = part.get("config")
        if isinstance(settings, dict) and isinstance(settings.get("vocabulary"), str):
            raise InvalidInput(
                f"the layer {quote(settings.get('name'))} reads its vocabulary from another file; "
                "give the layer a list instead, and save the model again"
            )


def objects(value: Any) -> Iterator[dict[str, Any]]:
    """Yield every object that Keras would look up by name and build, in the file's order."""
    if isinstance(value, dict) and "class_name" in value:
        yield value
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from objects(inner)


def _refuse_unknown(config: Any) -> None:
    for part in objects(config):
        name = part["class_name"]
        if name == "function":
            name = part["config"]
            known = name in vars(keras.activations).keys() - {"get", "serialize", "deserialize"}
        elif name in ("TFOpLambda", "SlicingOpLambda"):
            name = part["config"]["function"]
            known = name in _FUNCTIONS
        else:
            known = name in _CLASSES
        own_name = part.get("registered_name") in (None, name, part["class_name"])
        module = part.get("module") and part["module"].removeprefix("tf_")
        if not (known and own_name and module in _MODULES):
            raise InvalidInput(
                f"the model holds {quote(name)}, which is not among the built-in Keras parts that "
                "can be imported: Lambda and custom layers could run code. Convert the model to "
                "ONNX where you trust it, and import that."
            )


def _refuse_unsaved_inversion(config: Any) -> None:
    after_dense = False
    for part in objects(config):
        after_dense |= part["class_name"] == "Dense"
        if after_dense and part["class_name"] == "Normalization" and "invert" not in part["config"]:
            raise InvalidInput(
                f"the layer {quote(part['config'].get('name'))} may undo a scaling, but the Keras "
                "release that wrote the file did not save its `invert` setting; rebuild the "
                "model in a current Keras and save it again"
            )
