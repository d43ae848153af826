"""Large requests that fail, or that arrive together, must not add up in memory."""

import asyncio
import copy
import json

import numpy as np
import psutil
import pytest

from mlpserve.errors import Overloaded
from mlpserve.protocol import infer_grpc
from mlpserve.serving.api_keys import Keys
from mlpserve.serving.request import RequestContext
from mlpserve.serving.service import Service
from mlpserve.serving.settings import Settings
from mlpserve_proto import inference_pb2 as pb
from tests.support.dialects import channel_to, unary
from tests.support.servers import Server

ROWS = 100_000
BAD = np.full((ROWS, 3), -1.0).tobytes()  # 2.4 MB, below the limit of "speed"
TENSOR = {"name": "features", "datatype": "FP64", "shape": [ROWS, 3]}


@pytest.fixture(scope="module")
def fresh(models):
    with Server(models) as running:
        yield running
        assert not running.events("internal error")


@pytest.mark.parametrize("transport", ["rest", "grpc"])
@pytest.mark.parametrize("model", ["numeric", "absent"])
def test_a_refused_request_is_freed_without_the_collector(fresh, transport, model):
    tensor = TENSOR | {"parameters": {"binary_data_size": len(BAD)}}
    head = json.dumps({"inputs": [tensor]}).encode()
    length = {"inference-header-content-length": str(len(head))}
    request = pb.ModelInferRequest(model_name=model, inputs=[TENSOR], raw_input_contents=[BAD])
    process, sizes = psutil.Process(fresh.process.pid), []
    with channel_to(fresh) as channel:
        for _ in range(45):
            if transport == "rest":
                reply = fresh.request("POST", f"/v2/models/{model}/infer", length, body=head + BAD)
                assert reply.status in (400, 404)
            else:
                code = unary(channel, "ModelInfer").future(request).code()
                assert code.name in ("INVALID_ARGUMENT", "NOT_FOUND")
            sizes.append(process.memory_info().rss)
    assert max(sizes) - sizes[4] < 30 * 2**20


def test_large_grpc_requests_that_wait_to_be_decoded_are_bounded(models):
    tensor = TENSOR | {"shape": [40_000, 3]}
    data = np.ones((40_000, 3)).tobytes()
    request = pb.ModelInferRequest(model_name="numeric", inputs=[tensor], raw_input_contents=[data])

    async def send_together():
        service = Service(Settings(models=models, max_request_mb=1), Keys([]))
        await service.repository.start()

        def send():
            answer = asyncio.get_running_loop().create_future()
            context, size = RequestContext(service, "grpc", answer), request.ByteSize()
            service.submit(context, "numeric", "", infer_grpc.decode, copy.copy(request), size)
            return answer

        outcomes = await asyncio.gather(*(send() for _ in range(8)), return_exceptions=True)
        assert [*map(type, outcomes)] == [bytes] * 6 + [Overloaded] * 2
        assert await send() == outcomes[0]

    asyncio.run(send_together())


def test_a_small_body_cannot_repeat_its_context_into_a_huge_one(fresh):
    context = {"speed": 1, "density": 1, "angle": 0, "id": 1, "power": 1}
    body = {"context": context, "examples": [{}] * 200_001}
    assert fresh.request("POST", "/v1/models/numeric:regress", json=body).status == 413
