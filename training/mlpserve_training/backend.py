"""TensorFlow and Keras, imported without their start-up noise. Import them from here."""

import logging
import os
import sys

__all__ = ["keras", "tf"]

os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # a server may share the GPU

# Some lines are written from C++ before any log level applies, so the descriptor is diverted.
sys.stderr.flush()
_stderr, _null = os.dup(2), os.open(os.devnull, os.O_WRONLY)
os.dup2(_null, 2)
try:
    import keras
    import tensorflow as tf

    tf.config.list_physical_devices()
finally:
    os.dup2(_stderr, 2)
    os.close(_stderr)
    os.close(_null)

for _name in ("tensorflow", "absl", "tf2onnx"):
    logging.getLogger(_name).setLevel(logging.CRITICAL)
# TF32 keeps 10 bits of each operand, so a GPU's answers would not match the exports'.
tf.config.experimental.enable_tensor_float_32_execution(False)
