"""Status and metadata in TF Serving's shapes."""

from mlpserve.protocol.tensors import MATRIX
from mlpserve.serving import describe
from mlpserve.serving.describe import Json
from mlpserve.serving.versions.repository import Served

_DTYPES = {"FP32": "DT_FLOAT", "FP64": "DT_DOUBLE", "BYTES": "DT_STRING"}


def version_status(versions: list[Json], only: str) -> list[Json]:
    """The live version comes first, since many callers read only the first entry."""
    return [
        {
            "version": version["version"],
            "state": "END" if "error" in version else "AVAILABLE",
            "status": {
                "error_code": "DATA_LOSS" if "error" in version else "OK",
                "error_message": version.get("error", ""),
            },
        }
        for version in sorted(versions, key=lambda version: version["role"] != "live")
        if only in ("", version["version"])
    ]


def metadata(served: Served) -> Json:
    signature = {
        "inputs": _tensors(describe.inputs(served)),
        "outputs": _tensors(describe.outputs(served)),
        "method_name": "tensorflow/serving/predict",
    }
    return {
        "model_spec": {"name": served.name, "signature_name": "", "version": served.version},
        "metadata": {"signature_def": {"signature_def": {"serving_default": signature}}},
    }


def _tensors(tensors: list[Json]) -> Json:
    return {
        tensor["name"]: {
            "dtype": _DTYPES[tensor["datatype"]],
            "name": f"{tensor['name']}:0",
            "tensor_shape": {
                "dim": [{"size": str(size), "name": ""} for size in _shape(tensor)],
                "unknown_rank": False,
            },
        }
        for tensor in tensors
    }


def _shape(tensor: Json) -> list[int]:
    """On these routes a row's feature or prediction is a plain value, not a list of one."""
    return [*tensor["shape"]] if tensor["name"] == MATRIX else [-1]
