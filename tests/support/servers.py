"""A real `mlpserve serve` process on free loopback ports."""

import json
import os
import subprocess
import sys
import threading
import time

import urllib3
from prometheus_client.parser import text_string_to_metric_families


def eventually(condition, seconds=20):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


class Server:
    """`options` are serve's, spelt as in `Settings`. `rest` is a URL, and `grpc` is host:port."""

    def __init__(self, models, *, env=None, command=("serve",), **options):
        options = {"http_port": 0, "grpc_port": 0, "poll": 0.05, "drain": 0} | options
        variables = {f"MLPSERVE_{name.upper()}": str(value) for name, value in options.items()}
        self.process = subprocess.Popen(
            [sys.executable, "-m", "mlpserve", *command, "--models", str(models)],
            env=os.environ | variables | (env or {}),
            stderr=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.lines = []
        self.reading = threading.Event()  # clear it to stop reading the log
        self.reading.set()
        self.headers = {}
        self._http = urllib3.PoolManager(maxsize=64, retries=False, timeout=30)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        try:
            eventually(lambda: self.events("serving") or not self._reader.is_alive(), 200)
            assert self.events("serving"), "".join(self.lines)
        except BaseException:
            self.stop()
            raise
        (listening,) = self.events("serving")
        self.rest, self.grpc = listening["rest"], listening["grpc"]
        self.http_port = int(self.rest.rpartition(":")[2])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        """SIGTERM, then the exit code."""
        self._http.clear()
        self.process.terminate()
        try:
            return self.process.wait(40)
        finally:
            self.process.kill()
            self.reading.set()
            self._reader.join(10)
            self.process.stderr.close()
            self.process.stdout.close()

    def events(self, name):
        records = [json.loads(line) for line in self.lines if line.startswith("{")]
        return [record for record in records if record.get("event") == name]

    def request(self, method, path, headers=None, **options):
        headers = self.headers | (headers or {})
        return self._http.request(method, self.rest + path, headers=headers, **options)

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def predict(self, model, rows, **options):
        path = f"/v1/models/{model}:predict"
        return self.request("POST", path, body=json.dumps({"instances": rows}), **options)

    def metric(self, name, **labels):
        """The sum of the samples of `mlpserve_<name>` that have these labels."""
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics").data.decode())
            for sample in family.samples
            if sample.name == f"mlpserve_{name}" and labels.items() <= sample.labels.items()
        )

    def _read(self):
        for line in self.process.stderr:
            self.lines.append(line)
            self.reading.wait()
