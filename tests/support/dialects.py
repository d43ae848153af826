"""Every way to send rows to a server, behind one signature, written without the product's codecs.

Each takes `(server, model, rows)` with rows as dicts, and returns an `Answer`.
"""

import gzip
import json
import struct
from dataclasses import dataclass, field

import grpc
import numpy as np

from mlpserve_proto import inference_pb2 as pb

SERVICE = "/inference.GRPCInferenceService/"
_STATUSES = {
    "INVALID_ARGUMENT": 400,
    "UNAUTHENTICATED": 401,
    "NOT_FOUND": 404,
    "RESOURCE_EXHAUSTED": 413,
    "INTERNAL": 500,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}


@dataclass
class Answer:
    status: int
    error: str | None = None
    version: str | None = None
    outputs: dict = field(default_factory=dict)
    warnings: list = field(default_factory=list)


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def columns_of(rows):
    return {name: [row[name] for row in rows] for name in rows[0]} if rows else {}


def _named(verb, key, build, suffix="", compress=False):
    def send(server, model, rows):
        body, headers = json.dumps(build(rows)).encode(), {}
        if compress:
            body, headers = gzip.compress(body), {"content-encoding": "gzip"}
        reply = server.request("POST", f"/v1/models/{model}:{verb}{suffix}", headers, body=body)
        found = strict_json(reply.data)
        if reply.status != 200:
            return Answer(reply.status, found["error"])
        outputs = {"prediction": found[key]} | {
            k: found[k] for k in ("lower", "upper") if k in found
        }
        return Answer(200, None, found["model_version"], outputs, found.get("warnings", []))

    return send


def tensors_of(rows, matrix=False):
    """(name, datatype, shape, values); null is NaN in numbers and blank in text."""
    if matrix:
        values = [np.nan if v is None else v for row in rows for v in row.values()]
        return [("features", "FP64", [len(rows), len(rows[0]) if rows else 3], values)]
    found = []
    for name, values in columns_of(rows).items():
        text = any(isinstance(value, str) for value in values)
        values = [("" if text else np.nan) if value is None else value for value in values]
        found.append((name, "BYTES" if text else "FP64", [len(rows), 1], values))
    return found


def raw(datatype, values):
    if datatype == "BYTES":
        return b"".join(struct.pack("<I", len(v.encode())) + v.encode() for v in values)
    return np.array(values, "<f8").tobytes()


def _infer(binary, matrix=False, suffix=""):
    def send(server, model, rows):
        inputs, tail = [], b""
        for name, datatype, shape, values in tensors_of(rows, matrix):
            content = {"data": values}
            if binary:
                tail += raw(datatype, values)
                content = {"parameters": {"binary_data_size": len(raw(datatype, values))}}
            inputs.append({"name": name, "datatype": datatype, "shape": shape} | content)
        head = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": binary}}).encode()
        headers = {"inference-header-content-length": str(len(head))} if binary else {}
        path = f"/v2/models/{model}/infer{suffix}"
        reply = server.request("POST", path, headers, body=head + tail)
        length = int(reply.headers.get("inference-header-content-length", len(reply.data)))
        found = strict_json(reply.data[:length])
        if reply.status != 200:
            return Answer(reply.status, found["error"])
        numbers = np.frombuffer(reply.data[length:]).reshape(len(found["outputs"]), -1).tolist()
        outputs = {
            output["name"]: values if binary else output["data"]
            for output, values in zip(found["outputs"], numbers, strict=True)
        }
        warnings = json.loads(found.get("parameters", {}).get("warnings", "[]"))
        return Answer(200, None, found["model_version"], outputs, warnings)

    return send


def infer_request(model, rows, typed=False, matrix=False, **fields):
    name, _, version = model.partition("/versions/")
    request = pb.ModelInferRequest(model_name=name, model_version=version, **fields)
    for name, datatype, shape, values in tensors_of(rows, matrix):
        tensor = request.inputs.add(name=name, datatype=datatype, shape=shape)
        if not typed:
            request.raw_input_contents.append(raw(datatype, values))
        elif datatype == "BYTES":
            tensor.contents.bytes_contents.extend(value.encode() for value in values)
        else:
            tensor.contents.fp64_contents.extend(values)
    return request


def channel_to(server):
    options = [("grpc.max_receive_message_length", -1), ("grpc.use_local_subchannel_pool", 1)]
    return grpc.insecure_channel(server.grpc, options)


def unary(channel, method, reply_type=pb.ModelInferResponse):
    return channel.unary_unary(
        SERVICE + method, lambda m: m.SerializeToString(), reply_type.FromString
    )


def stream(channel):
    return channel.stream_stream(
        SERVICE + "ModelStreamInfer",
        pb.ModelInferRequest.SerializeToString,
        pb.ModelStreamInferResponse.FromString,
    )


def answer_of(reply):
    pairs = zip(reply.outputs, reply.raw_output_contents, strict=True)
    outputs = {output.name: np.frombuffer(data).tolist() for output, data in pairs}
    warnings = json.loads(reply.parameters["warnings"].string_param or "[]")
    return Answer(200, None, reply.model_version, outputs, warnings)


def _grpc(streamed=False, **form):
    def send(server, model, rows):
        request, metadata = infer_request(model, rows, **form), [*server.headers.items()]
        with channel_to(server) as channel:
            try:
                if not streamed:
                    return answer_of(unary(channel, "ModelInfer")(request, 30, metadata))
                metadata.append(("triton_grpc_error", "true"))
                (reply,) = stream(channel)(iter([request]), 30, metadata)
                return answer_of(reply.infer_response)
            except grpc.RpcError as error:
                return Answer(_STATUSES[error.code().name], error.details())

    return send


def _instances(rows):
    return {"instances": rows}


# A query string or compression takes a request off the fast path.
JSON_ROWS = {
    "predict": _named("predict", "predictions", _instances),
    "predict-ordinary": _named("predict", "predictions", _instances, suffix="?ordinary"),
    "predict-gzip": _named("predict", "predictions", _instances, compress=True),
    "regress": _named("regress", "results", lambda rows: {"examples": rows}),
}
BY_NAME = JSON_ROWS | {
    "predict-columns": _named("predict", "outputs", lambda rows: {"inputs": columns_of(rows)}),
    "infer-json": _infer(binary=False),
    "infer-binary": _infer(binary=True),
    "infer-ordinary": _infer(binary=True, suffix="?ordinary"),
    "grpc-raw": _grpc(),
    "grpc-typed": _grpc(typed=True),
    "grpc-stream": _grpc(streamed=True),
}
IN_ORDER = {
    "predict-lists": _named(
        "predict", "predictions", lambda rows: _instances([[*row.values()] for row in rows])
    ),
    "infer-json-matrix": _infer(binary=False, matrix=True),
    "infer-binary-matrix": _infer(binary=True, matrix=True),
    "grpc-raw-matrix": _grpc(matrix=True),
    "grpc-typed-matrix": _grpc(typed=True, matrix=True),
}
ALL = BY_NAME | IN_ORDER
