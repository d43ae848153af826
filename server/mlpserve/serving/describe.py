"""What the server says about itself and its models, as plain data that REST and gRPC both send."""

from pathlib import Path
from typing import Any

import numpy as np

import mlpserve
from mlpserve.bundles.bundle import REPORT, Bundle
from mlpserve.bundles.store import Store
from mlpserve.errors import InvalidBundle, ModelNotFound, Unavailable
from mlpserve.features.examples import example_rows
from mlpserve.protocol.tensors import MATRIX
from mlpserve.serving.service import Service
from mlpserve.serving.versions.repository import Served, ServedModel

Json = dict[str, Any]

_PLATFORM = "onnx_onnxv1"


def server(service: Service) -> Json:
    settings = service.settings
    return {
        "name": "mlpserve",
        "version": mlpserve.__version__,
        "extensions": ["binary_tensor_data", "model_configuration"],
        "limits": {
            "request_bytes": settings.max_request_bytes,
            "request_rows": settings.max_request_rows,
        },
    }


def readiness(service: Service) -> Json:
    """Needs no API key, so it names no model."""
    live = [entry.live for entry in service.repository.entries.values() if entry.live]
    devices = [served.predictor.device for served in live]
    state: Json = {"ready": service.ready}
    if devices:
        state["device"] = ", ".join(sorted({device.name for device in devices}))
        state["reason"] = "; ".join(sorted({device.reason for device in devices}))
    if faults := sorted({served.fault for served in live if served.fault}):
        state["device_faults"] = faults
    if not service.ready:
        absent = "a required model is not live" if live else "no model is live"
        idle = "the device is failing" if faults else absent
        state["error"] = "the server is shutting down" if service.draining else idle
    return state


async def described(service: Service, name: str, version: str) -> Served:
    """The version to describe. Unlike a prediction, a bare name never means the canary."""
    live = None if version else service.repository.entry(name).live
    return live or await service.repository.acquire(name, version)


async def model_ready(service: Service, name: str, version: str) -> bool:
    try:
        served = await described(service, name, version)
    except (ModelNotFound, Unavailable):
        return False
    return not (service.draining or served.fault)


def inputs(served: Served) -> list[Json]:
    schema = served.validator.schema
    number = "FP32" if served.predictor.engine.input_type is np.float32 else "FP64"
    if schema.numeric:
        return [{"name": MATRIX, "datatype": number, "shape": [-1, len(schema.features)]}]
    return [
        {"name": f.name, "datatype": number if f.numeric else "BYTES", "shape": [-1, 1]}
        for f in schema.features
    ]


def outputs(served: Served) -> list[Json]:
    return [{"name": name, "datatype": "FP64", "shape": [-1, 1]} for name in served.outputs]


def metadata(service: Service, served: Served) -> Json:
    entry = service.repository.entry(served.name)
    versions = sorted({*entry.listing.versions, int(served.version)} - entry.refused.keys())
    return {
        "name": served.name,
        "versions": [*map(str, versions)],
        "platform": _PLATFORM,
        "inputs": inputs(served),
        "outputs": outputs(served),
    }


def config(service: Service, served: Served) -> Json:
    """Triton's model configuration, whose shapes leave out the rows."""
    optional = {feature.name for feature in served.validator.schema.features if feature.optional}

    def tensor(described: Json) -> Json:
        datatype = described["datatype"].replace("BYTES", "STRING")
        name, dims = described["name"], described["shape"][1:]
        return {"name": name, "data_type": f"TYPE_{datatype}", "dims": dims}

    delay = int(service.settings.max_wait_ms * 1000)
    return {
        "name": served.name,
        "platform": _PLATFORM,
        "backend": "onnxruntime",
        "max_batch_size": service.settings.max_request_rows,
        "input": [tensor(one) | {"optional": one["name"] in optional} for one in inputs(served)],
        "output": [*map(tensor, outputs(served))],
        "dynamic_batching": {"max_queue_delay_microseconds": delay},
    }


def index(service: Service, only_ready: bool) -> list[Json]:
    """Every version on disk. One that is not loaded yet is ready: it loads when it is called."""
    return [
        {
            "name": name,
            "version": version["version"],
            "state": "UNAVAILABLE" if "error" in version else "READY",
            "reason": version.get("error", ""),
        }
        for name, entry in sorted(service.repository.entries.items())
        for version in _versions(entry)
        if not (only_ready and "error" in version)
    ]


def status(service: Service, name: str) -> Json:
    entry = service.repository.entry(name)
    found = {
        "name": name,
        "ready": entry.live is not None and not (service.draining or entry.live.fault),
        "live_version": entry.live.version if entry.live else None,
        "versions": _versions(entry),
    }
    return found | {"error": entry.listing.fault} if entry.listing.fault else found


async def manifests(service: Service, name: str) -> list[Json]:
    """What each version on disk says of itself, or how it is damaged. None is loaded."""
    store = Store(service.settings.models)
    versions = sorted(service.repository.entry(name).listing.versions)
    return await service.repository.disk.for_request(
        _summaries, *(store.path(name, v) for v in versions)
    )


def _summaries(*folders: Path) -> list[Json]:
    return [*map(_summary, folders)]


def _summary(folder: Path) -> Json:
    try:
        manifest = Bundle.open(folder).manifest
    except InvalidBundle as error:
        return {"version": folder.name, "error": str(error)}
    return {
        "version": folder.name,
        "created": manifest.provenance.get("created"),
        "metrics": manifest.metrics,
        "report": REPORT in manifest.checksums,
    }


def interface(served: Served) -> Json:
    """All that a caller needs to make a request."""
    schema = served.validator.schema
    return {
        "version": served.version,
        "checksum": served.bundle.checksum,
        "schema": schema.outline.model_dump(mode="json"),
        "outputs": served.outputs,
        "example": example_rows(schema, 1)[0],
    }


def _versions(entry: ServedModel) -> list[Json]:
    refused = entry.refused
    found = []
    for number in sorted({*entry.listing.versions, *refused, *map(int, entry.loaded)}):
        version: Json = {"version": str(number), "role": "spare", "loaded": False}
        if number in refused:
            version |= {"role": "refused", "error": str(refused[number])}
        elif served := entry.loaded.get(str(number)):
            device = served.predictor.device
            version |= {"role": entry.role(served), "loaded": True, "device": vars(device)}
            version["metrics"] = served.bundle.manifest.metrics
            version["checksum"] = served.bundle.checksum
            if refusal := entry.attempts[number].refusal:  # the copy in memory still answers
                version["files_refused"] = str(refusal)
            if served.fault:
                version["device_fault"] = served.fault
            if served is entry.canary:
                version["share"] = entry.share
        found.append(version)
    return found
