"""Optional dependencies: a missing one becomes an error that gives the install line."""

from importlib.util import find_spec

from mlpserve.errors import MissingExtra

_MODULES = {"train": ("tensorflow", "tf2onnx", "sklearn"), "ray": ("ray",), "buckets": ("obstore",)}


def require(extra: str) -> None:
    if not all(map(find_spec, _MODULES[extra])):
        raise MissingExtra(
            f'this needs the {extra} extra: in a clone of mlpserve, run pip install ".[{extra}]"'
        )
