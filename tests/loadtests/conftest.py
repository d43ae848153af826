import json
import threading
import time
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.servers import Server


@pytest.fixture(scope="package")
def server(models):
    with Server(models) as running:
        yield running


@pytest.fixture(scope="session")
def bench(cli):
    """Runs the command briefly. Returns the ended process, with its JSON as `result`."""

    def run(*arguments, **options):
        duration = [] if "--duration" in arguments else ["--duration", 0.2]
        done = cli("bench", *duration, "--warm-up", 0, "--json", *arguments, **options)
        done.result = json.loads(done.stdout) if done.stdout else None
        return done

    return run


class Foreign(ThreadingHTTPServer):
    """Another make of server, whose model sums each row. `fault(handler)` may answer instead."""

    request_queue_size = 64

    def __init__(self, inputs=(("x", "FP32", [-1, 3]),), name="other"):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.name = f"http://127.0.0.1:{self.server_port}", name
        self.inputs = [dict(zip(("name", "datatype", "shape"), one, strict=True)) for one in inputs]
        self.fault, self.requests = lambda handler: False, []


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        self.reply({"name": self.server.name, "inputs": self.server.inputs})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append((time.monotonic(), request["inputs"]))
        if not self.server.fault(self):
            data, rows = request["inputs"][0]["data"], request["inputs"][0]["shape"][0]
            width = len(data) // rows
            self.answer([sum(data[at : at + width]) for at in range(0, len(data), width)])

    def answer(self, values):
        return self.reply({"outputs": [{"data": values}]})

    def reply(self, content, status=200):
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("content-length", len(body))
        self.end_headers()
        return self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def foreign():
    def start(*arguments, **options):
        made = stack.enter_context(Foreign(*arguments, **options))
        threading.Thread(target=made.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(made.shutdown)
        return made

    with ExitStack() as stack:
        yield start
