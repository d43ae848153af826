"""Train an MLP regressor on a table, and serve it."""

import importlib
import os
from typing import TYPE_CHECKING, Any

# onnxruntime reads this once, as it is imported; every entry point passes here first.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

if TYPE_CHECKING:
    from mlpserve.client import AsyncClient, Client
    from mlpserve.estimator.regressor import Regressor as Regressor
    from mlpserve.prediction import Prediction
    from mlpserve.scoring.local import Model, load
    from mlpserve.scoring.local_evaluation import evaluate
    from mlpserve.trainer import train

# Without Regressor, since `import *` must work without the train extra.
__all__ = ["AsyncClient", "Client", "Model", "Prediction", "evaluate", "load", "train"]
__version__ = "0.1.0"

# Imported on first use: a client needs no onnxruntime, and a server no TensorFlow.
_HOMES = {
    "AsyncClient": "client",
    "Client": "client",
    "Model": "scoring.local",
    "Prediction": "prediction",
    "Regressor": "estimator.regressor",
    "evaluate": "scoring.local_evaluation",
    "load": "scoring.local",
    "train": "trainer",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mlpserve' has no attribute {name!r}")
    return getattr(importlib.import_module(f"mlpserve.{_HOMES[name]}"), name)
