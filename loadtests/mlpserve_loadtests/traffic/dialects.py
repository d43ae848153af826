"""Which codec each `--protocol` uses, and the text of a server's errors."""

from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import quote

import orjson
from numpy.typing import NDArray

from mlpserve.protocol import infer_grpc, infer_rest, named
from mlpserve.protocol.codec import MALFORMED
from mlpserve.protocol.http import Request
from mlpserve.protocol.tensors import Answer, Tensor
from mlpserve_loadtests import Dialect

Input = tuple[str, str, NDArray[Any]]  # a name, a datatype, and values in the shape to send

READERS: dict[Dialect, Callable[[bytes], Answer]] = {
    "named": named.read_reply,
    "json": infer_rest.read_reply,
    "binary": infer_rest.read_reply,
    "grpc": infer_grpc.read_reply,
    "stream": infer_grpc.read_stream_reply,
}
_SHOWN_BYTES = 4096


def tensor_request(
    dialect: Dialect, inputs: Iterable[Input], model: str, version: str = "", id: str = ""
) -> Request:
    if dialect == "json":
        return infer_rest.write_request([_listed(*one) for one in inputs])
    raw = [Tensor.of(*one) for one in inputs]
    if dialect == "binary":
        return infer_rest.write_request(raw)
    return Request(infer_grpc.write_request(model, version, raw, id), {})


def _listed(name: str, datatype: str, values: NDArray[Any]) -> Tensor:
    flat = values.ravel()
    return Tensor(name, datatype, values.shape, flat.tolist() if flat.dtype == object else flat)


def infer_path(dialect: Dialect, model: str, version: str = "") -> str:
    place = quote(model, safe="") + (f"/versions/{quote(version, safe='')}" if version else "")
    return f"/v1/models/{place}:predict" if dialect == "named" else f"/v2/models/{place}/infer"


def error_text(body: bytes) -> str:
    """What a refusal over REST says."""
    try:
        return printable(str(orjson.loads(body)["error"]))
    except MALFORMED:
        return printable(body[:_SHOWN_BYTES].decode(errors="replace"))


def printable(text: str) -> str:
    """A server's words, short and on one line, with nothing that a terminal would act on."""
    return "".join(letter if letter.isprintable() else " " for letter in text[:300]).strip()
