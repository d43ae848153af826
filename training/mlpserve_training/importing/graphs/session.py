"""Running an imported graph, with onnxruntime's failures put in the importer's words."""

from typing import Any

import onnx
from numpy.typing import NDArray

from mlpserve.errors import InvalidInput
from mlpserve.inference import devices
from mlpserve_training.importing.source import Feed, brief


class Session:
    """Unlike the engine, it allows NaN and infinity, which random rows may cause."""

    def __init__(self, model: onnx.ModelProto) -> None:
        try:
            self._session = devices.cpu_session(model.SerializeToString())
        except Exception as error:  # onnxruntime's errors share no narrower base class.
            raise InvalidInput(f"onnxruntime cannot load the model: {brief(error)}") from None

    def run(self, feed: Feed) -> list[NDArray[Any]]:
        try:
            return list(self._session.run(None, feed))
        except Exception as error:
            shape = list(next(iter(feed.values())).shape)
            raise InvalidInput(
                f"the model cannot run on an input of {shape}. It must take these features and "
                "any number of rows: if its batch size is fixed, export it again with a dynamic "
                f"one. onnxruntime says: {brief(error)}"
            ) from None
