"""On a machine with a GPU: prove placement and agreement with the CPU, and time both by batch size.

Needs onnxruntime-gpu and no TensorFlow. Exits 1 if a check fails, and 2 if there is no GPU.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import mlpserve
from loadtests.benchmarks.peers.workload import LAYERS, graph
from mlpserve.bundles.bundle import GRAPH, Bundle
from mlpserve.errors import DeviceFault, DeviceUnavailable, MlpserveError
from mlpserve.features.examples import example_rows
from mlpserve.features.kinds import Number
from mlpserve.features.schema import Schema
from mlpserve.inference import devices
from mlpserve.inference.engine import Engine
from mlpserve.inference.gpu_engine import GPU_PIECE_ROWS, BoundEngine
from mlpserve.inference.placement import GPU_MEMORY_MB, Workload
from mlpserve.inference.predictor import Predictor
from tests.support.bundles import publish
from tests.support.servers import Server

TOLERANCE = 1e-4  # of the answers' range
BATCHES = (1, 16, 256, 1024, 4096, GPU_PIECE_ROWS)
# Around the buckets' edges, and shrinking, so that stale buffers and padding would show.
SIZES = (GPU_PIECE_ROWS + 3, 8192, 4096, 1025, 1024, 300, 100, 17, 16, 15, 1)
# Rows in a request, and requests in flight.
LOADS = ((1, 64), (1000, 32))
SCHEMA = Schema(features=tuple(Number(name=f"x{at}", seen=(-2, 2)) for at in range(13)))

Claims = Iterator[tuple[bool, str]]


def check(bundle: Bundle, rehearse: bool) -> Claims:
    cpu = Predictor(bundle)
    encoded = cpu.validator.rows(example_rows(cpu.schema, 2000)).matrix
    inputs = np.tile(cpu.schema.graph_input(encoded), (10, 1))
    if rehearse:
        gpu = BoundEngine(bundle.read(GRAPH), bundle.manifest.outputs, inputs, devices.cpu_session)
    else:
        gpu = on_cuda(bundle)
    batches = [inputs[at : at + size] for at, size in enumerate(SIZES * 2)]
    with ThreadPoolExecutor(4) as pool:
        found = np.hstack([*pool.map(gpu.run, batches)])
        expected = np.hstack([*pool.map(cpu.engine.run, batches)])
    gap = np.abs(found - expected).max() / np.ptp(expected)
    print(f"  {'batch':>8} {'CPU rows/s':>14} {'bound rows/s':>14} {'ratio':>7}")
    for rows in BATCHES:
        slow, fast = (rows / engine.measure(rows) for engine in (cpu.engine, gpu))
        print(f"  {rows:>8,} {slow:>14,.0f} {fast:>14,.0f} {fast / slow:>7.2f}")
    yield gap <= TOLERANCE, f"{bundle.name} is within {gap:.0e} of its range of the CPU's answers"


def on_cuda(bundle: Bundle) -> Engine:
    placed = [
        Predictor(bundle, "cuda", load=Workload(worker=w)) for w in range(devices.gpu_count())
    ]
    left = devices.operators_on_cpu(devices.cuda_session(bundle.read(GRAPH), 0, GPU_MEMORY_MB))
    print(f"  it runs on {', '.join(one.device.name for one in placed)}")
    print(f"  in pieces of {placed[0].engine.piece_rows:,} rows; left on the CPU: {left or 'none'}")
    print(f"  auto takes {Predictor(bundle, 'auto').device}")
    return placed[0].engine


def check_memory_cap(bundle: Bundle) -> Claims:
    """A full piece of 3 x 512 needs more than 32 MiB."""
    rows, session = np.ones((GPU_PIECE_ROWS, 13)), partial(devices.cuda_session, index=0)
    uncut = BoundEngine(bundle.read(GRAPH), ["prediction"], rows, partial(session, memory_mb=32))
    try:
        uncut.run(rows)
    except DeviceFault:
        yield True, "a batch beyond the memory cap fails"
    else:
        yield False, "a batch beyond the memory cap ran"
    uncut.run(rows[:16])
    yield uncut.fault is None, "the engine recovers with the next batch"
    cut = Predictor(bundle, "cuda", load=Workload(GPU_PIECE_ROWS, gpu_memory_mb=32)).engine
    yield cut.piece_rows < len(rows), f"under that cap it runs in pieces of {cut.piece_rows:,} rows"


def check_serving(bundle: Bundle, rehearse: bool) -> Claims:
    """`bench` counts an answer that changes under load as an error."""
    local = mlpserve.load(bundle.path, device="cpu")
    rows = example_rows(local.schema, 3000)
    expected = local.predict(rows)
    for device in ("cpu",) if rehearse else ("cpu", "cuda"):
        options = {"max_batch_rows": GPU_PIECE_ROWS} if device == "cuda" else {}
        with (
            tempfile.TemporaryDirectory() as models,
            Server(_holding_only(bundle, Path(models)), device=device, **options) as server,
        ):
            for url in (server.rest, f"grpc://{server.grpc}"):
                with mlpserve.Client(url) as client:
                    gap = np.abs(client.predict(bundle.name, rows) - expected).max()
                what = f"{bundle.name} on {device}, over {url.partition(':')[0]}"
                yield gap <= TOLERANCE * np.ptp(expected), f"{what}, answers as the CPU does"
            for size, in_flight in LOADS:
                step = _bench(server.rest, bundle.name, size, in_flight)
                rate, p99 = step["rate"] * size, step["latency_ms"].get("p99")
                what = f"{bundle.name} on {device}, {in_flight} requests of {size:,} rows in flight"
                yield not step["errors"], f"{what}: {rate:,.0f} rows/s, p99 {p99} ms"


def _holding_only(bundle: Bundle, models: Path) -> Path:
    (models / bundle.name).mkdir()
    (models / bundle.name / bundle.version).symlink_to(bundle.path.resolve())
    (models / bundle.name / "live.json").write_text(json.dumps({"version": int(bundle.version)}))
    return models


def _bench(url: str, model: str, rows: int, in_flight: int) -> dict:
    command = [sys.executable, "-m", "mlpserve", "bench", url, "--model", model, "--json"]
    command += ["--protocol", "named" if rows == 1 else "binary", "--rows", str(rows)]
    command += ["--concurrency", str(in_flight), "--processes", "4", "--duration", "3"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    if not done.stdout:
        raise MlpserveError(f"bench failed: {done.stderr}")
    return json.loads(done.stdout)["series"][0]["steps"][0]


def imported_graph() -> bytes:
    """As converters write them: with a Scaler, and a shape that is worked out on each call."""
    model = onnx.load_from_string(graph(LAYERS["small"]))
    model.graph.node[0].input[0] = "flat"
    first = [
        helper.make_node(
            "Scaler", ["features"], ["scaled"], domain="ai.onnx.ml", offset=[0.5], scale=[2.0]
        ),
        helper.make_node("Shape", ["scaled"], ["shape"]),
        helper.make_node("Gather", ["shape", "zero"], ["rows"]),
        helper.make_node("Concat", ["rows", "rest"], ["wanted"], axis=0),
        helper.make_node("Reshape", ["scaled", "wanted"], ["flat"]),
    ]
    for node in reversed(first):
        model.graph.node.insert(0, node)
    for name, value in {"zero": 0, "rest": -1}.items():
        model.graph.initializer.append(numpy_helper.from_array(np.array([value]), name))
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    return model.SerializeToString()


def all_checks(folder: Path, paths: list[Path], rehearse: bool) -> Claims:
    graphs = {name: graph(layers) for name, layers in LAYERS.items()}
    graphs["imported"] = imported_graph()
    made = {name: publish(folder, name, SCHEMA, graph=one) for name, one in graphs.items()}
    own = [*map(Bundle.open, paths)]
    for bundle in [*made.values(), *own]:
        print(bundle.name)
        yield from check(bundle, rehearse)
    if not rehearse:
        yield from check_memory_cap(made["large"])
    for bundle in [made["large"], *own[:1]]:
        yield from check_serving(bundle, rehearse)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundles", nargs="*", type=Path, help="your own; the first is also served")
    parser.add_argument("--rehearse", action="store_true", help="bind on the CPU; needs no GPU")
    options = parser.parse_args()
    if not options.rehearse:
        devices.require_cuda()
        if not devices.gpu_count():
            raise DeviceUnavailable("the NVIDIA driver shows no GPU")
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        for held, claim in all_checks(Path(folder), options.bundles, options.rehearse):
            print(f"{'ok' if held else 'FAILED'}: {claim}", flush=True)
            failures += not held
    if options.rehearse:
        print("This was a rehearsal on the CPU. It shows nothing about a GPU.")
    return 1 if failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except MlpserveError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
