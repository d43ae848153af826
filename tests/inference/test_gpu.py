"""The GPU's policy, and its binding and bucket code run for real on the CPU provider."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import TensorProto, helper

from loadtests.benchmarks.peers.workload import graph as dense_graph
from mlpserve.errors import DeviceFault, DeviceUnavailable
from mlpserve.features.kinds import Number
from mlpserve.features.schema import Schema
from mlpserve.inference import devices
from mlpserve.inference.engine import Engine
from mlpserve.inference.gpu_engine import GPU_PIECE_ROWS, BoundEngine, bucket_for, rows_that_fit
from mlpserve.inference.placement import Workload, choose, gpu_for
from mlpserve.inference.predictor import Predictor
from mlpserve.prediction import OUTPUTS
from mlpserve.protocol.named import decode_predict
from mlpserve.serving import describe
from mlpserve.serving.api_keys import Keys
from mlpserve.serving.request import RequestContext
from mlpserve.serving.service import Service
from mlpserve.serving.settings import Settings
from tests.support.bundles import graph_of, linear, linear_graph, publish

# The square of x from 0 to 9. Any other x makes the provider itself fail.
LOOKUP = graph_of(
    [
        helper.make_node("Cast", ["features"], ["index"], to=TensorProto.INT64),
        helper.make_node("Gather", ["squares", "index"], ["prediction"]),
    ],
    {"squares": np.arange(10.0) ** 2},
    1,
)


@pytest.fixture
def gpus(monkeypatch):
    """Two GPUs that are really the CPU provider. Lists how each session was opened."""
    opened = []

    def session(graph, index, memory_mb):
        opened.append((index, memory_mb))
        return devices.cpu_session(graph)

    monkeypatch.setattr(devices, "require_cuda", lambda: None)
    monkeypatch.setattr(devices, "gpu_count", lambda: 2)
    monkeypatch.setattr(devices, "cuda_session", session)
    return opened


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return publish(tmp_path_factory.mktemp("models"), "wind")


@pytest.mark.parametrize(
    ("asked", "cores", "cpu", "gpu", "chosen"),
    [
        ("auto", 1, 0.002, 0.001, "cuda:1"),
        ("auto", 1, 0.001, 0.002, "cpu"),
        ("auto", 1, 0.001, 0.001, "cpu"),
        ("auto", 4, 0.002, 0.001, "cpu"),
        ("cuda", 1, 0.001, 0.002, "cuda:1"),
    ],
)
def test_auto_takes_the_faster_and_cuda_always_the_gpu(asked, cores, cpu, gpu, chosen):
    device = choose(asked, 1, Workload(512, cores), cpu, gpu)
    assert (device.name, device.timed_rows) == (chosen, 512)
    assert (device.cpu_ms, device.cuda_ms) == (cpu * 1000 / cores, gpu * 1000)


def test_workers_spread_over_the_gpus_unless_one_is_named():
    assert [gpu_for("auto", worker, 2) for worker in range(4)] == [0, 1, 0, 1]
    assert [gpu_for("cuda:1", worker, 2) for worker in range(2)] == [1, 1]
    for asked, visible in (("cuda:2", 2), ("cuda", 0)):
        with pytest.raises(DeviceUnavailable):
            gpu_for(asked, 0, visible)


def test_buckets():
    assert [*map(bucket_for, (1, 16, 17, 1024, 1025))] == [16, 16, 32, 1024, 2048]


@pytest.mark.parametrize(("units", "memory_mb"), [(512, 32), (8192, 2048), (4096, 100)])
def test_pieces_shrink_until_a_wide_model_fits_its_memory_cap(units, memory_mb):
    rows = rows_that_fit(dense_graph((13, units, 1)), memory_mb)
    hidden_bytes = 2 * 4 * units  # float32, before and after the activation
    assert memory_mb * 2**20 / 5 < rows * hidden_bytes <= memory_mb * 2**20 / 2


def test_a_narrow_model_gets_whole_pieces():
    assert rows_that_fit(dense_graph((13, 64, 64, 1)), 2048) == GPU_PIECE_ROWS


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_missing_library_is_the_reason_and_stays_off_standard_output(monkeypatch, capfd):
    if devices.CUDA in devices.ort.get_available_providers():
        pytest.skip("this install has CUDA")
    monkeypatch.setattr(devices.ort, "preload_dlls", lambda: print("Failed to load libcublas"))
    devices._load_cuda_libraries.cache_clear()
    with pytest.raises(DeviceUnavailable, match="CUDA libraries: Failed to load libcublas"):
        devices.cuda_session(LOOKUP, 0, 64)
    devices._load_cuda_libraries.cache_clear()
    assert capfd.readouterr().out == ""


def test_padding_and_reused_buffers_never_reach_an_answer():
    engine = BoundEngine(linear_graph(3, 0, True), OUTPUTS, np.ones((1, 3)), devices.cpu_session)
    sizes = [*range(1, 70), 15, 3, GPU_PIECE_ROWS + 5] * 2
    batches = [np.random.default_rng(seed).random((size, 3)) for seed, size in enumerate(sizes)]
    with ThreadPoolExecutor(4) as pool:
        answers = [*pool.map(engine.run, batches)]
    for batch, answer in zip(batches, answers, strict=True):
        np.testing.assert_allclose(answer, linear(batch) + np.array([[0], [-1], [1]]), atol=1e-12)


def test_a_session_is_used_by_one_thread_alone():
    threads = set()

    class Watched:
        def __init__(self, graph):
            self.session = devices.cpu_session(graph)

        def __getattr__(self, name):
            if name.startswith("run"):
                threads.add(threading.get_ident())
            return getattr(self.session, name)

    engine = BoundEngine(linear_graph(1), OUTPUTS[:1], np.ones((1, 1)), Watched)
    engine.run(np.ones((500, 1)))
    assert threads == {engine.thread.submit(threading.get_ident).result()}


@pytest.mark.parametrize(("gpu_seconds", "chosen"), [(0.5, "cuda:1"), (2.0, "cpu")])
def test_auto_times_both_as_a_model_loads(bundle, gpus, monkeypatch, gpu_seconds, chosen):
    monkeypatch.setattr(Engine, "measure", lambda self, rows: gpu_seconds if self.on_gpu else 1.0)
    predictor = Predictor(bundle, "auto", load=Workload(worker=3, gpu_memory_mb=64))
    assert (predictor.device.name, predictor.engine.on_gpu) == (chosen, chosen != "cpu")
    assert gpus == [(1, 64)]


def test_a_gpu_that_gives_other_answers_is_never_used(bundle, gpus, monkeypatch):
    wrong = devices.cpu_session(linear_graph(3, bias=0.1))
    monkeypatch.setattr(devices, "cuda_session", lambda graph, **_: wrong)
    device = Predictor(bundle, "auto").device
    assert (device.name, "other answers" in device.reason) == ("cpu", True)
    with pytest.raises(DeviceUnavailable, match="other answers"):
        Predictor(bundle, "cuda")


def test_a_mixed_install_is_recognised(tmp_path, monkeypatch):
    if devices.CUDA in devices.ort.get_available_providers():
        pytest.skip("this install has CUDA")
    (tmp_path / "onnxruntime_gpu-1.32.0.dist-info").mkdir()
    (tmp_path / "onnxruntime_gpu-1.32.0.dist-info/METADATA").write_text("Name: onnxruntime-gpu\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(DeviceUnavailable, match=r"overwritten.*pip uninstall"):
        devices.require_cuda()


def test_onnxruntime_still_reads_the_keyword_that_stops_its_fall_back():
    assert devices.cpu_session(LOOKUP)._enable_fallback is False


async def test_a_device_fault_fails_its_batch_and_shows_until_the_device_recovers(tmp_path, gpus):
    publish(tmp_path, "square", Schema(features=(Number(name="x", seen=(0, 9)),)), graph=LOOKUP)
    service = Service(Settings(models=tmp_path, device="cuda"), Keys([]))
    await service.repository.start()
    served = service.repository.loaded("square", "")

    def ask(x):
        answer = asyncio.get_running_loop().create_future()
        request, body = RequestContext(service, "rest", answer), b'{"inputs":[%d]}' % x
        service.submit(request, "square", "", decode_predict, body, len(body))
        return answer

    failed = await asyncio.gather(ask(2), ask(99), return_exceptions=True)
    assert [*map(type, failed)] == [DeviceFault] * 2
    health, counts = describe.readiness(service), await service.snapshot()
    assert (health["ready"], health["device"]) == (False, "cuda:0")
    assert "the GPU failed" in health["device_faults"][0]
    assert counts["device_faulty", "square", "1"] == counts["engine_faults", "square", "1"] == [1]

    await service.repository.refresh()  # which tries the device again
    await asyncio.wrap_future(served.predictor.engine.thread.submit(int))
    assert service.ready
    assert b'"outputs":[9.0]' in (await ask(3))[2]
    device = describe.status(service, "square")["versions"][0]["device"]
    assert device["name"] == "cuda:0"
    assert min(device["cpu_ms"], device["cuda_ms"]) > 0
