"""The routes that take a body and are not predictions: `:actuals` and `:explain`."""

from functools import partial

import orjson
from fastapi import APIRouter, Request, Response

from mlpserve.errors import InvalidInput
from mlpserve.protocol import actuals, named
from mlpserve.rest import routes
from mlpserve.rest.asgi import read_body
from mlpserve.serving import describe, feedback
from mlpserve.serving.explaining import Explaining
from mlpserve.serving.service import Service


def add_routes(router: APIRouter, service: Service) -> None:
    explaining = Explaining()

    async def store_actuals(request: Request) -> Response:
        # With no API key, any page that the owner visits could otherwise post to loopback.
        if request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            raise InvalidInput("another site's page may not send actual values")
        body = await read_body(service, dict(request.headers.raw), request.receive)
        decode = partial(actuals.decode, body, service.settings.max_request_rows)
        name = request.path_params["name"]
        return _json({"stored": await feedback.store_actuals(service, name, decode, len(body))})

    async def explain(request: Request) -> Response:
        headers, path = dict(request.headers.raw), request.path_params
        body = await read_body(service, headers, request.receive)
        with service.body_limits.holding(len(body)):
            served = await describe.described(service, path["name"], path.get("version", ""))
            rows, _, _ = await service.decoded(
                partial(named.decode_predict, body, served), len(body)
            )
            found = await explaining.explain(
                served, rows, min(routes.timeout(headers), service.timeout)
            )
        reply = {
            "model_version": found.model_version,
            "predictions": found.predictions.tolist(),
            "baseline": found.baseline,
            "contributions": found.contributions,
        }
        return _json(reply | {"warnings": found.warnings} if found.warnings else reply)

    router.add_route("/v1/models/{name}:actuals", store_actuals, ["POST"])
    for version in ("", "/versions/{version}"):
        router.add_route(f"/v1/models/{{name}}{version}:explain", explain, ["POST"])


def _json(content: object) -> Response:
    return Response(orjson.dumps(content), media_type="application/json")
