"""Every route but predictions: health, metadata, reports, drift, metrics and the static pages."""

import asyncio
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import orjson
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import FileResponse, RedirectResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from mlpserve.bundles.bundle import REPORT
from mlpserve.bundles.report_version import with_version
from mlpserve.errors import InvalidBundle, InvalidInput, MlpserveError, ModelNotFound, Unavailable
from mlpserve.protocol.http import error_reply
from mlpserve.rest import feedback as feedback_routes
from mlpserve.rest import openapi, tfserving
from mlpserve.serving import describe, feedback
from mlpserve.serving.monitoring import exposition
from mlpserve.serving.service import Service
from mlpserve.serving.typical import form_hints
from mlpserve.serving.versions.repository import Served

_REPORT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; sandbox"
_DOCS_POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:"
_CONSOLE = Path(__file__).parents[1] / "console"
_OWN_FILES = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
# With Trusted Types and no policy, the browser refuses to parse any string as HTML.
_CONSOLE_POLICY = (
    f"{_OWN_FILES}; style-src 'self'; img-src 'self'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
# A report inherits the policy of the page that frames it, and has its styles inline.
_VIEWER_POLICY = f"{_OWN_FILES}; style-src 'self' 'unsafe-inline'; img-src 'self' data:"
_UNSUPPORTED = {
    "repository/models/": "loading and unloading: the models folder alone decides what is served",
    "sharedmemory": "shared memory",
    "/stats": "statistics: see /metrics",
    "trace/setting": "trace settings",
    "/v2/logging": "log settings",
    ":classify": "classification",
    "/labels/": "version labels",
}
_MAX_INDEX_BYTES = 1024


def build_app(service: Service) -> FastAPI:
    app = FastAPI(
        openapi_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers={MlpserveError: _refusal, HTTPException: _no_route},
    )
    for add in (_health, feedback_routes.add_routes, _open_inference, _models, _pages, _console):
        add(app.router, service)
    return app


def _json(content: object, status: int = 200) -> Response:
    return Response(orjson.dumps(content), status, media_type="application/json")


async def _refusal(request: Request, error: MlpserveError) -> Response:
    status, headers, body = error_reply(error)
    return Response(body, status, {name.decode(): value.decode() for name, value in headers})


async def _no_route(request: Request, error: HTTPException) -> Response:
    path = request.scope["path"]
    missing = [what for part, what in _UNSUPPORTED.items() if part in path]
    message = f"mlpserve does not support {missing[0]}" if missing else f"{error.detail}; see /docs"
    response = _json({"error": message}, error.status_code)
    response.headers.update(error.headers or {})
    return response


def _versioned(router: APIRouter, prefix: str, suffix: str, service: Service, answer: Any) -> None:
    """Route `prefix/NAME[/versions/V]suffix` to `answer`, a coroutine that takes the version."""

    async def endpoint(request: Request) -> Response:
        name, version = request.path_params["name"], request.path_params.get("version", "")
        result = await answer(await describe.described(service, name, version))
        return result if isinstance(result, Response) else _json(result)

    for version in ("", "/versions/{version}"):
        router.add_route(f"{prefix}/{{name}}{version}{suffix}", endpoint, ["GET"])


def _health(router: APIRouter, service: Service) -> None:
    async def live(request: Request) -> Response:
        if lost := service.liveness.lost:
            return _json({"live": False, "error": f"lost for good: {', '.join(lost)}"}, 503)
        return _json({"live": True, "status": "alive"})

    async def ready(request: Request) -> Response:
        # The Open Inference Protocol's text calls this key "live", and KServe reads "ready".
        state = describe.readiness(service) | {"live": True}
        return _json(state, 200 if state["ready"] else 503)

    async def metrics(request: Request) -> Response:
        text = await asyncio.to_thread(exposition.render, await service.totals())
        return Response(text, media_type=exposition.CONTENT_TYPE)

    for prefix in ("", "/v2"):
        router.add_route(f"{prefix}/health/live", live, ["GET"])
        router.add_route(f"{prefix}/health/ready", ready, ["GET"])
    router.add_route("/", live, ["GET"])
    router.add_route("/metrics", metrics, ["GET"])


def _open_inference(router: APIRouter, service: Service) -> None:
    async def server(request: Request) -> Response:
        own = {"grpc_port": service.settings.grpc_port, "recording": bool(service.recording)}
        return _json(describe.server(service) | own)

    async def metadata(served: Served) -> object:
        return describe.metadata(service, served)

    async def config(served: Served) -> object:
        return describe.config(service, served)

    async def ready(served: Served) -> object:
        if service.draining or served.fault:
            raise Unavailable(served.fault or "the server is shutting down")
        return {"name": served.name, "ready": True}

    async def index(request: Request) -> Response:
        body = b""
        try:
            async for chunk in request.stream():
                if len(body := body + chunk) > _MAX_INDEX_BYTES:
                    break
            only_ready = orjson.loads(body or b"{}").get("ready") is True
        except (orjson.JSONDecodeError, AttributeError, ClientDisconnect):
            raise InvalidInput('the body must be empty, or {"ready": true}') from None
        return _json(describe.index(service, only_ready))

    async def statistics(request: Request) -> Response:
        if "stats" not in service.repository.entries:
            raise HTTPException(404)
        return _json(await metadata(await describe.described(service, "stats", "")))

    router.add_route("/v2", server, ["GET"])
    router.add_route("/v2/", server, ["GET"])
    router.add_route("/v2/repository/index", index, ["POST"])
    router.add_route("/v2/models/stats", statistics, ["GET"])
    for suffix, answer in {"": metadata, "/config": config, "/ready": ready}.items():
        _versioned(router, "/v2/models", suffix, service, answer)


def _models(router: APIRouter, service: Service) -> None:
    async def listing(request: Request) -> Response:
        names = sorted(service.repository.entries)
        return _json({"models": names, "status": [describe.status(service, n) for n in names]})

    async def status(request: Request) -> Response:
        name, version = request.path_params["name"], request.path_params.get("version", "")
        served = service.repository.entry(name).live
        if version:
            served = await describe.described(service, name, version)
        found = describe.status(service, name)
        found["model_version_status"] = tfserving.version_status(found["versions"], version)
        if served:
            found |= describe.interface(served) | form_hints(served.bundle.manifest)
        return _json(found)

    async def versions(request: Request) -> Response:
        return _json({"versions": await describe.manifests(service, request.path_params["name"])})

    async def metadata(served: Served) -> object:
        return tfserving.metadata(served)

    async def drift(served: Served) -> object:
        return service.drift(served, await service.totals())

    async def report(served: Served) -> Response:
        if REPORT not in served.bundle.manifest.checksums:
            raise ModelNotFound(f"{served.name}:{served.version} has no training report")
        try:
            page = await service.repository.disk.for_request(_report, served)
        except InvalidBundle as error:
            raise Unavailable(str(error)) from None
        headers = {"content-security-policy": _REPORT_POLICY, "cache-control": "no-store"}
        return Response(page, 200, headers, "text/html")

    router.add_route("/v1/models", listing, ["GET"])
    router.add_route("/v1/models/{name}", status, ["GET"])
    router.add_route("/v1/models/{name}/versions", versions, ["GET"])
    router.add_route("/v1/models/{name}/versions/{version}", status, ["GET"])
    _versioned(router, "/v1/models", "/accuracy", service, partial(feedback.accuracy, service))
    for suffix, answer in {"/metadata": metadata, "/drift": drift, "/report": report}.items():
        _versioned(router, "/v1/models", suffix, service, answer)


def _report(served: Served) -> bytes:
    return with_version(served.bundle.read(REPORT), served.version)


def _pages(router: APIRouter, service: Service) -> None:
    async def specification(request: Request) -> Response:
        return _json(openapi.document(service))

    async def docs(request: Request) -> Response:
        name = request.path_params.get("file", "docs.html")
        if name in ("swagger-ui-bundle.js", "swagger-ui.css"):
            path = Path(str(files("fastapi_swagger.resources") / name))
        elif name in ("docs.html", "docs.js"):
            path = Path(__file__).with_name(name)
        else:
            raise HTTPException(404)
        return FileResponse(path, headers={"content-security-policy": _DOCS_POLICY})

    async def to_docs(request: Request) -> Response:
        return RedirectResponse("../docs")

    router.add_route("/docs/", to_docs, ["GET"])
    router.add_route("/openapi.json", specification, ["GET"])
    router.add_route("/docs", docs, ["GET"])
    router.add_route("/docs/{file}", docs, ["GET"])


def _console(router: APIRouter, service: Service) -> None:
    paths = {path.name: path for path in _CONSOLE.iterdir()}

    async def page(request: Request) -> Response:
        name = request.path_params.get("file", "index.html")
        if name not in paths:
            raise HTTPException(404)
        headers = {
            "content-security-policy": _VIEWER_POLICY if name == REPORT else _CONSOLE_POLICY,
            "x-content-type-options": "nosniff",
            # An upgrade must not mix old scripts with new. A page is not kept for Back at all,
            # since Firefox would restore it with its old session storage, and so a forgotten key.
            "cache-control": "no-store" if name.endswith(".html") else "no-cache",
        }
        return FileResponse(paths[name], headers=headers)

    async def to_index(request: Request) -> Response:
        return RedirectResponse("../console")  # relative, as a proxy may add a path

    router.add_route("/console", page, ["GET"])
    router.add_route("/console/", to_index, ["GET"])
    router.add_route("/console/index.html", to_index, ["GET"])
    router.add_route("/console/{file}", page, ["GET"])
