"""The body of `:actuals`: ids, and the actual value for each."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import orjson

from mlpserve.errors import InvalidInput, Remark, TooLarge, quote
from mlpserve.features.encoded import FLOAT32_MAX, Matrix
from mlpserve.features.ids import read_ids
from mlpserve.protocol.http import parse

if TYPE_CHECKING:
    from mlpserve_proto.inference_pb2 import ModelActualsRequest


def write_request(ids: Sequence[str], values: Sequence[float]) -> bytes:
    return orjson.dumps({"ids": ids, "actuals": values})


def decode(body: bytes, max_rows: int) -> tuple[list[str], Matrix]:
    # Parsed, a body of tiny values takes many times its size. An id may hold a few commas.
    if sum(map(body.count, (b",", b"[", b"{"))) > 8 * max_rows + 1024:
        raise TooLarge(f"the body holds more values than the limit of {max_rows:,} rows allows")
    request = parse(body)[0]
    if request.keys() != {"ids", "actuals"}:
        raise InvalidInput('the body must hold two lists of one length, "ids" and "actuals"')
    return checked(request["ids"], request["actuals"], max_rows)


def decode_message(message: "ModelActualsRequest", max_rows: int) -> tuple[list[str], Matrix]:
    _check_count(max(len(message.ids), len(message.actuals)), max_rows)
    return checked(message.ids[:], message.actuals[:], max_rows)


def _check_count(rows: int, max_rows: int) -> None:
    if rows > max_rows:
        raise TooLarge(f"{rows:,} rows are more than the limit of {max_rows:,} a request")


def checked(ids: Any, values: Any, max_rows: int) -> tuple[list[str], Matrix]:
    if type(values) is not list:
        raise InvalidInput(f"the actual values must be a list of numbers, not {quote(values)}")
    _check_count(len(values), max_rows)
    for row, value in enumerate(values):
        if type(value) not in (int, float) or not abs(value) <= FLOAT32_MAX:
            cause = f"the actual value {quote(value)} is not a number in the range of float32"
            raise InvalidInput.of([Remark(row, None, cause)])
    return read_ids(ids, len(values)), np.array(values, np.float64)
