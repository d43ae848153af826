"""Starting, stopping and workers."""

import os
import queue
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from mlpserve_proto import inference_pb2 as pb
from tests.support.bundles import publish
from tests.support.dialects import ALL, channel_to, infer_request, stream, unary
from tests.support.servers import Server, eventually
from tests.support.traffic import Traffic
from tests.support.wire import Wire, post

ROW = {"speed": 1, "density": 1, "angle": 0}
REQUEST = post("/v1/models/wind:predict", b'{"instances": [[1, 1, 0]]}')


@pytest.fixture(scope="module")
def wind(tmp_path_factory):
    return publish(tmp_path_factory.mktemp("models"), "wind", bias=1).path.parents[1]


def test_the_server_listens_on_loopback_and_says_its_device(server):
    listeners = psutil.Process(server.process.pid).net_connections()
    addresses = {c.laddr.ip.removeprefix("::ffff:") for c in listeners if c.status == "LISTEN"}
    assert addresses == {"127.0.0.1"}
    ready = server.get("/health/ready").json()
    assert ready["device"] == server.events("loaded")[0]["device"] == "cpu"
    assert "no NVIDIA GPU" in ready["reason"]
    assert "no NVIDIA GPU" in server.events("loaded")[0]["reason"]


def test_the_server_never_loads_tensorflow_or_polars(server):
    libraries = Path(f"/proc/{server.process.pid}/maps").read_text()
    assert "onnxruntime" in libraries
    assert "tensorflow" not in libraries
    assert "polars" not in libraries


@pytest.mark.parametrize("module", ["mlpserve.inference.engine", "mlpserve.runtime.worker"])
def test_telemetry_is_off_before_onnxruntime_loads(module):
    code = (
        "import os, sys\n"
        "def hook(event, arguments):\n"
        "    if event == 'import' and arguments[0] == 'onnxruntime':\n"
        "        print(os.environ.get('ORT_DISABLE_TELEMETRY'), flush=True); os._exit(0)\n"
        f"sys.addaudithook(hook); import {module}"
    )
    assert subprocess.check_output([sys.executable, "-c", code], env={}, text=True) == "1\n"


def test_help_loads_nothing_heavy(cli):
    run = cli("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "serve" in run.stdout
    assert "typer" in imported
    assert imported.isdisjoint({"tensorflow", "keras", "onnxruntime", "fastapi"})


@pytest.mark.parametrize(
    ("options", "error"),
    [
        (["--device", "cuda"], "no CUDA provider"),
        (["--device", "gpu"], "--device cannot be gpu"),
        (["--host", "0.0.0.0"], "no API key is set"),
        (["--models", "absent"], "there is no models folder absent"),
        (["--tls-cert", "absent.pem", "--tls-key", "absent.pem"], "cannot use the TLS files"),
        (["--api-keys-file", os.devnull], "holds no API key"),
    ],
)
def test_what_cannot_work_is_refused_at_start_up(cli, wind, options, error):
    models = [] if "--models" in options else ["--models", wind]
    run = cli("serve", *models, "--http-port", 0, "--grpc-port", 0, *options)
    assert (run.returncode, run.stderr.count("\n")) == (2, 1)
    assert error in run.stderr


@pytest.mark.parametrize(("taken", "free"), [("http", "grpc"), ("grpc", "http")])
def test_a_taken_port_is_refused_even_if_its_owner_would_share(cli, wind, taken, free):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as owner:
        port = owner.getsockname()[1]
        ports = [f"--{taken}-port", port, f"--{free}-port", 0]
        run = cli("serve", "--models", wind, "--workers", 2, *ports)
    assert run.returncode == 2
    assert f"cannot listen on 127.0.0.1:{port}" in run.stderr


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_fails_readiness_first_and_answers_every_accepted_request(wind, workers):
    options = {"workers": workers, "drain": 1, "max_wait_ms": 1500}
    with (
        Server(wind, **options) as server,
        Wire(server) as idle,
        Wire(server) as late,
        channel_to(server) as channel,
        ThreadPoolExecutor(len(ALL)) as pool,
    ):
        requests = queue.SimpleQueue()
        replies = stream(channel)(iter(requests.get, None))
        server.process.terminate()
        eventually(lambda: len(server.events("draining")) == workers)
        assert server.get("/health/ready").status == 503
        assert server.get("/health/live").status == 200
        assert not unary(channel, "ServerReady", pb.ServerReadyResponse)(
            pb.ServerReadyRequest()
        ).ready
        # These are still in the queue when the drain ends and the listeners close.
        requests.put(infer_request("wind", [ROW]))
        late.send(REQUEST)
        answers = [*pool.map(lambda send: send(server, "wind", [ROW]), ALL.values())]
        assert [answer.outputs for answer in answers] == [{"prediction": [4]}] * len(ALL)
        status, headers, _ = late.reply()
        assert (status, headers["connection"]) == (200, "close")
        assert next(replies).infer_response.model_version == "1"
        assert replies.code().name == "UNAVAILABLE"
        requests.put(None)
        assert idle.closed()
        assert server.process.wait(10) == 0


def test_ctrl_c_does_not_wait_for_the_drain(wind):
    with Server(wind, drain=60) as server:
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(10) == 0


def test_workers_share_the_load_and_the_counts_and_none_outlives_the_parent(wind):
    with Server(wind, workers=2) as server:
        parent = psutil.Process(server.process.pid)
        with ExitStack() as held:
            for _ in range(100):
                wire = held.enter_context(Wire(server))
                wire.send(REQUEST)
                assert wire.predictions() == [4]
                infer = unary(held.enter_context(channel_to(server)), "ModelInfer")
                infer(infer_request("wind", [ROW]))
            for worker in parent.children():
                ports = Counter(c.laddr.port for c in worker.net_connections() if c.raddr)
                assert len(ports) == 2
                assert min(ports.values()) >= 25
        server.headers = {"connection": "close"}  # so that either worker may be asked
        assert {server.metric("requests_total", outcome="ok") for _ in range(10)} == {200}
        assert server.get("/v1/models/wind/drift").json()["rows"] == 200

        parent.children()[0].kill()
        eventually(lambda: server.events("worker died"))
        with Traffic(server, "wind") as traffic:
            eventually(lambda: len(server.events("worker listening")) == 3)
        assert traffic.outcomes.keys() == {"1"}
        assert server.metric("requests_total", outcome="ok") == 200 + traffic.outcomes["1"]
        assert (server.metric("workers"), server.metric("worker_restarts_total")) == (2, 1)

        workers = parent.children()
        parent.kill()
        eventually(lambda: len(server.events("stopped")) == len(workers) == 2)
        eventually(lambda: not any(map(running, workers)))


def running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_the_server_sleeps_again_after_back_to_back_calls(server):
    process = psutil.Process(server.process.pid)
    request = post("/v1/models/numeric:predict", b'{"instances": [[1, 1, 0]]}')
    with Wire(server) as wire, channel_to(server) as channel:
        infer = unary(channel, "ModelInfer")
        message = infer_request("numeric", [{"speed": 1, "density": 1, "angle": 0}])
        for call in (lambda: wire.send(request) or wire.reply(), lambda: infer(message)):
            for _ in range(300):
                call()
        before = sum(process.cpu_times()[:2])
        time.sleep(1)
        assert sum(process.cpu_times()[:2]) - before < 0.3


def test_predictions_need_neither_fastapi_nor_grpcio_to_be_imported():
    script = "import sys, mlpserve.runtime.launch; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"fastapi", "grpc", "prometheus_client", "polars", "rich"}.isdisjoint(loaded)
