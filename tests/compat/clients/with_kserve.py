"""Runs in KServe's environment. Prints, as JSON, what each of its clients made of a server."""

import asyncio
import json
import sys

import grpc
import httpx
import numpy as np
from kserve import InferenceGRPCClient, InferenceRESTClient, InferInput, InferRequest, RESTConfig
from kserve.protocol.infer_type import RequestedOutput

REST, GRPC = sys.argv[1:]
ROWS = [[12.0, 1.0, 3.0], [0.0, 2.0, 7.0]]
BAD = [[1.0, 1.0, 1.0], [-4.0, 1.0, 1.0]]
SITE = {"speed": 40.0, "site": "South", "at": "2026-01-01T06:30"}


def tensor(name, values, datatype, form):
    """`form` is how the values reach KServe, which decides how they travel."""
    array = np.array(values, {"FP32": np.float32, "INT64": np.int64, "BYTES": object}[datatype])
    if form == "list":
        flat = [v.encode() if isinstance(v, str) else v for v in array.ravel().tolist()]
        return InferInput(name, [*array.shape], datatype, flat)
    found = InferInput(name, [*array.shape], datatype)
    found.set_data_from_numpy(array, binary_data=form == "binary")
    return found


async def refusal(call):
    try:
        return await call
    except httpx.HTTPStatusError as error:
        return [error.response.status_code, str(error)]
    except grpc.RpcError as error:
        return [error.code().name, error.details()]


async def inferences(infer, form):
    def matrix(rows, datatype="FP32", **options):
        return infer(InferRequest("numeric", [tensor("features", rows, datatype, form)], **options))

    def told(reply):
        outputs = {output.name: output.as_numpy().tolist() for output in reply.outputs}
        return {"model": [reply.model_name, reply.model_version], "id": reply.id} | outputs

    inputs = [
        tensor(name, [[value]], "BYTES" if isinstance(value, str) else "FP32", form)
        for name, value in SITE.items()
    ]
    upper = RequestedOutput("upper", {"binary_data": form == "binary"})
    mixed = await infer(InferRequest("mixed", inputs, "b", request_outputs=[upper]))
    return {
        "floats": told(await matrix(ROWS, request_id="a")),
        "integers": told(await matrix(ROWS, "INT64", request_id="a")),
        "mixed": told(mixed),
        "warnings": json.loads(
            getattr(found := mixed.parameters["warnings"], "string_param", found)
        ),
        "bad": await refusal(matrix(BAD)),
    }


async def main():
    seen = {}
    async with InferenceRESTClient() as v1:
        seen["v1"] = {
            "health": [await v1.is_server_live(REST), await v1.is_model_ready(REST, "numeric")],
            "lists": await v1.infer(REST, {"instances": ROWS}, "numeric"),
            "named": await v1.infer(REST, {"instances": [SITE]}, "mixed"),
            "bad": await refusal(v1.infer(REST, {"instances": BAD}, "numeric")),
            "explain": await v1.explain(REST, "numeric", {"instances": ROWS}),
        }
    async with InferenceRESTClient(RESTConfig(protocol="v2")) as v2:
        seen["rest-health"] = [await v2.is_server_live(REST), await v2.is_server_ready(REST)]
        seen["rest-health"] += [await v2.is_model_ready(REST, name) for name in ("mixed", "absent")]
        for form in ("json", "binary"):
            seen[f"rest-{form}"] = await inferences(lambda r: v2.infer(REST, r, r.model_name), form)
    async with InferenceGRPCClient(GRPC) as rpc:
        seen["grpc-health"] = [await rpc.is_server_live(), await rpc.is_server_ready()]
        seen["grpc-health"] += [await rpc.is_model_ready(name) for name in ("mixed", "absent")]
        for form in ("list", "binary"):
            seen[f"grpc-{form}"] = await inferences(rpc.infer, form)

    import mlpserve

    async with mlpserve.AsyncClient(f"grpc://{GRPC}") as ours:
        seen["beside"] = (await ours.predict("numeric", ROWS)).tolist()
    print(json.dumps(seen))


asyncio.run(main())
