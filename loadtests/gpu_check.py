"""On a machine with a GPU: prove placement and agreement with the CPU, and time both by batch size.

Needs onnxruntime-gpu and no TensorFlow. Exits 1 if a check fails, and 2 if there is no GPU.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from loadtests.peers.workload import LAYERS, publish
from mlpserve.errors import DeviceUnavailable, MlpserveError
from mlpserve.examples import example_rows
from mlpserve.model import devices
from mlpserve.model.binding import GPU_PIECE_ROWS, BoundEngine
from mlpserve.model.bundle import GRAPH, Bundle
from mlpserve.model.engine import Engine
from mlpserve.model.placement import Workload
from mlpserve.model.predictor import Predictor

TOLERANCE = 1e-4  # of the largest answer
BATCHES = (1, 16, 256, 1024, 4096, GPU_PIECE_ROWS)
# Around the buckets' edges, and shrinking, so that stale buffers and padding would show.
SIZES = (GPU_PIECE_ROWS + 3, 1025, 1024, 100, 17, 16, 15, 1)


def check(bundle: Bundle, open_engine: Callable[[Bundle], Engine]) -> bool:
    cpu = Predictor(bundle)
    gpu = open_engine(bundle)
    encoded = cpu.validator.rows(example_rows(cpu.schema, 2 * GPU_PIECE_ROWS)).matrix
    inputs = cpu.schema.graph_input(encoded)
    batches = [inputs[at : at + size] for at, size in enumerate(SIZES * 3)]
    with ThreadPoolExecutor(4) as pool:
        found = np.hstack([*pool.map(gpu.run, batches)])
    expected = np.hstack([*map(cpu.engine.run, batches)])
    gap = np.abs(found - expected).max() / np.abs(expected).max()
    print(f"  largest difference from the CPU: {gap:.1e} of the largest answer")
    print(f"  {'batch':>8} {'CPU rows/s':>14} {'bound rows/s':>14} {'ratio':>7}")
    for rows in BATCHES:
        slow, fast = (rows / engine.measure(rows) for engine in (cpu.engine, gpu))
        print(f"  {rows:>8,} {slow:>14,.0f} {fast:>14,.0f} {fast / slow:>7.2f}")
    return bool(gap <= TOLERANCE)


def on_cuda(bundle: Bundle) -> Engine:
    # The session is made with fall-back off, so it exists only if every node is on CUDA.
    placed = [
        Predictor(bundle, "cuda", load=Workload(worker=w)) for w in range(devices.gpu_count())
    ]
    print(f"  every node is on {', '.join(one.device.name for one in placed)}")
    print(f"  auto takes {Predictor(bundle, 'auto').device}")
    return placed[0].engine


def on_cpu(bundle: Bundle) -> Engine:
    schema = bundle.manifest.model_schema
    sample = schema.graph_input(Predictor(bundle).validator.rows(example_rows(schema, 2)).matrix)
    return BoundEngine(bundle.read(GRAPH), bundle.manifest.outputs, sample, devices.cpu_session)


def cap_is_kept(bundle: Bundle) -> bool:
    """A full batch of 3 x 512 needs more than 16 MiB."""
    try:
        Predictor(bundle, "cuda", load=Workload(GPU_PIECE_ROWS, gpu_memory_mb=16))
    except DeviceUnavailable:
        return True
    return False


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundles", nargs="*", type=Path, help="bundles of your own to check too")
    parser.add_argument("--rehearse", action="store_true", help="bind on the CPU; needs no GPU")
    options = parser.parse_args()
    if not options.rehearse:
        devices.require_cuda()
        if not devices.gpu_count():
            raise DeviceUnavailable("the NVIDIA driver shows no GPU")
    run = partial(check, open_engine=on_cpu if options.rehearse else on_cuda)
    passed = {}
    with tempfile.TemporaryDirectory() as folder:
        made = {name: publish(Path(folder, name), LAYERS[name]).parent for name in LAYERS}
        for name, path in (made | {str(path): path for path in options.bundles}).items():
            print(name, "-".join(map(str, LAYERS.get(name, ()))))
            passed[name] = run(Bundle.open(path))
        if not options.rehearse:
            passed["the memory cap"] = cap_is_kept(Bundle.open(made["large"]))
    for name, held in passed.items():
        print(f"{'ok' if held else 'FAILED'}: {name}")
    if options.rehearse:
        print("This was a rehearsal on the CPU. It shows nothing about a GPU.")
    return 0 if all(passed.values()) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except MlpserveError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
