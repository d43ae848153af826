"""The requests of a load, made once, so that sending one costs nothing but the write."""

import random
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlpserve.client.endpoint import Endpoint
from mlpserve.errors import InvalidInput, quote
from mlpserve.features.examples import example_rows
from mlpserve.protocol import http, named
from mlpserve.protocol.tensors import DTYPES
from mlpserve_loadtests import Dialect
from mlpserve_loadtests.target import Slot, Target
from mlpserve_loadtests.traffic import dialects

Cells = NDArray[np.object_]  # [rows, features] in schema order: numbers, text and None

_REQUESTS = 1024
_MADE_CELLS = 100_000
_NULL_SHARE = 0.05
_FEWEST_REQUESTS = 4
_REQUEST_CELLS = 5_000_000


@dataclass(frozen=True)
class Script:
    endpoint: Endpoint
    dialect: Dialect
    rows: int  # in each request
    payloads: list[bytes]  # whole HTTP requests, or messages whose id is their place here


def dialect_for(target: Target, asked: Dialect | None) -> Dialect:
    endpoint = target.endpoint
    dialect = asked or ("grpc" if endpoint.grpc else "named" if target.native else "json")
    if (dialect in ("grpc", "stream")) != endpoint.grpc:
        example = "http://localhost:8000" if endpoint.grpc else "grpc://localhost:8001"
        raise InvalidInput(f"--protocol {dialect} needs a URL such as {example}, not {endpoint}")
    if dialect == "named" and not target.native:
        raise InvalidInput(f"{target.server} has no named features; use --protocol json")
    if dialect in ("binary", "stream") and target.server.startswith("mlserver "):
        raise InvalidInput(f"MLServer lacks Triton's {dialect} extension; use json or grpc")
    return dialect


def made_up(target: Target, rows: int, seed: int) -> Cells:
    """Rows from all over the training ranges, with some nulls where the model takes them."""
    if not target.native and (text := [s.name for s in target.slots if s.datatype == "BYTES"]):
        raise InvalidInput(
            f"the input {quote(text[0])} is text, and {target.server} does not say what text "
            "is valid; give real rows with --table"
        )
    schema, draw = target.schema, random.Random(seed).random
    count = max(_FEWEST_REQUESTS, min(_REQUESTS * rows, _MADE_CELLS // len(schema.features)))
    cells = np.array([[*row.values()] for row in example_rows(schema, count, seed)], dtype=object)
    for column, feature in enumerate(schema.features):
        if feature.takes_null:
            cells[[draw() < _NULL_SHARE for _ in cells], column] = None
    for slot, columns in _columns(target):
        if DTYPES[slot.datatype].kind in "biu":
            cells[:, columns] = cells[:, columns].astype(float).round()
    return cells


def write(target: Target, dialect: Dialect, cells: Cells, rows: int) -> Script:
    """Every row of `cells` is sent. Requests overlap if there are too few rows to fill them."""
    if rows * cells.shape[1] > _REQUEST_CELLS:
        raise InvalidInput(
            f"--rows {rows} is over the limit of {_REQUEST_CELLS:,} values a request"
        )
    for slot in target.slots:
        if slot.shape[0] not in (-1, rows):
            raise InvalidInput(f"the input {quote(slot.name)} needs --rows {slot.shape[0]}")
    step = min(rows, -(-len(cells) // _FEWEST_REQUESTS))
    picks = [np.arange(at, at + rows) % len(cells) for at in range(0, len(cells), step)]
    if dialect == "named":
        dicts = [dict(zip(target.schema.names, row, strict=True)) for row in cells.tolist()]
        requests = [named.write_request([dicts[at] for at in pick.tolist()]) for pick in picks]
    else:
        whole = [(slot, _tensor(slot, cells[:, columns])) for slot, columns in _columns(target)]
        requests = [
            dialects.tensor_request(
                dialect,
                [(slot.name, slot.datatype, values[pick]) for slot, values in whole],
                target.model,
                target.version,
                id=str(at),
            )
            for at, pick in enumerate(picks)
        ]
        if target.endpoint.grpc:
            return Script(target.endpoint, dialect, rows, [one.body for one in requests])
    endpoint = target.endpoint
    path = endpoint.prefix + dialects.infer_path(dialect, target.model, target.version)
    payloads = [
        http.serialise("POST", path, endpoint.address, {**endpoint.headers, **headers}, body)
        for body, headers in requests
    ]
    return Script(endpoint, dialect, rows, payloads)


def _columns(target: Target) -> list[tuple[Slot, slice]]:
    ends = np.cumsum([slot.width for slot in target.slots]).tolist()
    return [(s, slice(end - s.width, end)) for s, end in zip(target.slots, ends, strict=True)]


def _tensor(slot: Slot, cells: Cells) -> NDArray[Any]:
    values: NDArray[Any] = cells
    if slot.datatype != "BYTES":
        numbers = cells.astype(float)  # None becomes NaN
        with np.errstate(invalid="ignore", over="ignore"):
            values = numbers.astype(DTYPES[slot.datatype])
        lost = np.isinf(values) if values.dtype.kind == "f" else values != numbers
        if lost.any():
            value, name = quote(float(numbers[lost][0])), quote(slot.name)
            raise InvalidInput(f"{value} does not fit the input {name}, which is {slot.datatype}")
    return values.reshape(-1, *slot.shape[1:])
