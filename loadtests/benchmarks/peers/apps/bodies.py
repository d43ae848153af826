"""Request and reply bodies for the peers that leave them to the handler. Nothing is validated."""

import json
from itertools import chain

import numpy as np
import orjson
from handler import pick

NUMPY = orjson.OPT_SERIALIZE_NUMPY
head_of = json.JSONDecoder().raw_decode


def decode(body):
    if body.find(b"binary_data_size", 0, 128) > 0:
        return "binary", np.frombuffer(body[head_of(body[:256].decode("latin-1"))[1] :], "<f4")
    return from_json(orjson.loads(body))


def from_json(request):
    rows = request.get("instances")
    if rows is None:
        return "json", request["inputs"][0]["data"]
    return "named", pick(rows[0]) if len(rows) == 1 else [*chain.from_iterable(map(pick, rows))]


def encode(reply):
    dialect, values = reply
    if dialect == "named":
        return orjson.dumps({"predictions": values}, option=NUMPY)
    output = {"name": "prediction", "datatype": "FP32", "shape": (len(values), 1)}
    reply = {"model_name": "mlp", "outputs": [output]}
    if dialect == "json":
        output["data"] = values
        return orjson.dumps(reply, option=NUMPY)
    output["parameters"] = {"binary_data_size": values.nbytes}
    return orjson.dumps(reply) + values.tobytes()
