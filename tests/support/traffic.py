"""Background load on a test's own server, with every reply checked against its own input."""

import itertools
import json
import subprocess
import sys
import threading
import time
from collections import Counter
from types import SimpleNamespace

import grpc

from tests.support.dialects import answer_of, channel_to, infer_request, unary
from tests.support.docs import ROOT
from tests.support.wire import Wire, post

_LONGEST_SECONDS = 120


class Traffic:
    """For `bundles.NUMERIC` models whose bias is their version. `outcomes` counts replies."""

    def __init__(self, server, model, clients=2):
        self._server, self._model = server, model
        self._seen = []
        self.latencies = []
        self._stop = threading.Event()
        callers = [self._rest, self._grpc] * clients
        self._threads = [threading.Thread(target=self._run, args=(caller,)) for caller in callers]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()

    @property
    def outcomes(self):
        """By the version that answered rightly, or else by what went wrong."""
        return Counter(self._seen)

    def _run(self, caller):
        deadline = time.monotonic() + _LONGEST_SECONDS
        speeds = (i % 2500 / 100 for i in itertools.count(threading.get_native_id()))
        speeds = itertools.takewhile(lambda _: not self._stop.wait(0.001), speeds)
        while not self._stop.wait(0.001) and time.monotonic() < deadline:
            try:
                caller(itertools.islice(speeds, 1000))
            except (OSError, grpc.RpcError) as error:
                rpc = isinstance(error, grpc.RpcError)
                self._seen.append(error.code().name if rpc else type(error).__name__)

    def _check(self, sent, speed, version, values):
        self.latencies.append(time.monotonic() - sent)
        right = abs(values[0] - (speed + 2 + int(version))) < 1e-9
        self._seen.append(version if right else "wrong")

    def _rest(self, speeds):
        with Wire(self._server) as wire:
            for speed in speeds:
                sent, content = time.monotonic(), b'{"instances": [[%a, 1, 0]]}' % speed
                wire.send(post(f"/v1/models/{self._model}:predict", content))
                status, headers, body = wire.reply()
                if status == 200:
                    reply = json.loads(body)
                    self._check(sent, speed, reply["model_version"], reply["predictions"])
                else:
                    self._seen.append(status)
                if headers.get("connection") == "close":
                    return

    def _grpc(self, speeds):
        with channel_to(self._server) as channel:
            infer = unary(channel, "ModelInfer")
            for speed in speeds:
                sent, rows = time.monotonic(), [{"speed": speed, "density": 1, "angle": 0}]
                answer = answer_of(infer(infer_request(self._model, rows), 20))
                self._check(sent, speed, answer.version, answer.outputs["prediction"])


class TrafficProcess:
    """`Traffic` from a process of its own, for a server in another network namespace.

    grpcio connects from its own threads, which stay in the namespace where they were started.
    """

    def __init__(self, server, model, clients=2):
        arguments = map(str, (server.http_port, server.grpc, model, clients))
        self._command = [sys.executable, "-m", "tests.support.traffic", *arguments]
        self._last = None

    def __enter__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(self._command, cwd=ROOT, text=True, **pipes)
        return self

    def __exit__(self, *_):
        self._last = self._process.communicate()[0]

    @property
    def outcomes(self):
        if self._last is None:
            print(file=self._process.stdin, flush=True)
        return Counter(json.loads(self._last or self._process.stdout.readline()))


def _report_on_request(http_port, grpc_address, model, clients):
    """Print the outcomes for each line of standard input, and once more when it ends."""
    server = SimpleNamespace(http_port=int(http_port), grpc=grpc_address)
    with Traffic(server, model, int(clients)) as traffic:
        for _ in sys.stdin:
            print(json.dumps(traffic.outcomes), flush=True)
    print(json.dumps(traffic.outcomes))


if __name__ == "__main__":
    _report_on_request(*sys.argv[1:])
