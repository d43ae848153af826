"""Retries, deadlines, keys and TLS."""

import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
import trustme

from mlpserve import AsyncClient, Client, errors
from mlpserve.client.endpoint import Endpoint
from mlpserve.client.messages import Transient
from mlpserve.client.request_steps import RequestSteps
from tests.support.servers import Server, eventually

ROW = [[1, 1, 1]]
KEY = "a-test-key"


@pytest.fixture(scope="module")
def slow(models):
    """A server whose queue holds one row, for a quarter of a second."""
    with Server(models, max_wait_ms=250, max_queue_rows=1) as running:
        yield running


@pytest.fixture
def proxy(slow):
    """Offers `slow` under /prefix. `script` holds replies to give to predictions instead."""
    state = SimpleNamespace(script=[], posts=0, peers=set(), limit=sys.maxsize)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def answer(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            state.posts += self.command == "POST"
            state.peers.add(self.client_address)
            if body and state.script:
                status, headers, content = state.script.pop(0)
            elif len(body) > state.limit:
                status, headers, content = 413, {}, b"<h1>Too large</h1>"
            else:
                path = self.path.replace("/prefix", "") if "/prefix/" in self.path else "/none"
                reply = slow.request(self.command, path, dict(self.headers), body=body)
                status, headers, content = reply.status, dict(reply.headers), reply.data
            if status is None:  # raw bytes, and then the connection ends
                self.wfile.write(content)
                self.close_connection = True
                return
            self.send_response_only(status)
            for name, value in (headers | {"content-length": len(content)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.01]).start()
        state.url = f"http://127.0.0.1:{listener.server_port}/prefix/"
        yield state
        listener.shutdown()


@pytest.fixture
def bound():
    """A port of our own, on which nothing answers."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{held.getsockname()[1]}"
        yield SimpleNamespace(rest=f"http://{address}", grpc=address, listen=held.listen)


MANY = np.ones((1024, 3))  # a full batch, which does not wait


def test_a_lost_connection_and_a_proxys_502_are_retried(open_client, proxy):
    cut_short = b"HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\n{"
    proxy.script += [(None, {}, cut_short), (502, {}, b"<h1>Bad gateway</h1>")]
    assert open_client(proxy.url).predict("numeric", MANY).tolist() == [6] * 1024
    assert proxy.posts == 3


def test_a_grpc_call_that_a_stopping_server_cancels_is_retried(open_client):
    codes = [grpc.StatusCode.CANCELLED, grpc.StatusCode.UNAVAILABLE]

    def index(request, call):
        return call.abort(codes.pop(0), "stopping") if codes else b""

    methods = {"RepositoryIndex": grpc.unary_unary_rpc_method_handler(index)}
    handler = grpc.method_handlers_generic_handler("inference.GRPCInferenceService", methods)
    with ThreadPoolExecutor(1) as pool:
        mock = grpc.server(pool, [handler], options=[("grpc.so_reuseport", 0)])
        port = mock.add_insecure_port("127.0.0.1:0")
        mock.start()
        try:
            assert (open_client(f"grpc://127.0.0.1:{port}").models(), codes) == ({}, [])
        finally:
            mock.stop(None).wait()


def test_other_failures_are_not_retried(open_client, proxy):
    client = open_client(proxy.url)
    for posts, (status, headers, kind, message) in enumerate(
        [
            (500, {}, errors.MlpserveError, "status 500"),
            (504, {}, errors.DeadlineExceeded, "status 504"),
            (401, {}, errors.Unauthenticated, "status 401"),
            (307, {"location": proxy.url}, errors.MlpserveError, "status 307"),
            (200, {}, errors.MlpserveError, "is not one that this mlpserve can read"),
            (429, {"retry-after": "600"}, errors.Overloaded, "status 429"),  # past the deadline
        ],
        start=1,
    ):
        proxy.script.append((status, headers, b"<p>Hello</p>"))
        with pytest.raises(kind, match=message) as caught:
            client.predict("numeric", ROW)
        assert (type(caught.value), proxy.posts) == (kind, posts)
    assert len(proxy.peers) == 1


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (b'HTTP/1.0 500 No\r\n\r\n{"error": "ends at close"}', "ends at close"),
        (
            b"HTTP/1.1 103 Early\r\n\r\nHTTP/1.1 500 No\r\nTransfer-Encoding: chunked\r\n\r\n"
            b'9\r\n{"error":\r\n9\r\n"chunks"}\r\n0\r\n\r\n',
            "chunks",
        ),
        (b"SSH-2.0-Other\r\n\r\n", "is not one that this mlpserve can read"),
        (b"", "cannot reach"),
    ],
    ids=["unsized", "chunked", "not-http", "nothing"],
)
def test_other_forms_of_reply_and_a_new_connection_after_each(open_client, proxy, reply, message):
    proxy.script.append((None, {}, reply))
    client = open_client(proxy.url, retries=0)
    with pytest.raises(errors.MlpserveError, match=message):
        client.predict("numeric", MANY)
    getattr(client, "sleep", time.sleep)(0.05)  # for the close to arrive
    assert client.predict("numeric", MANY)[0] == 6


def test_a_late_reply_is_not_taken_for_the_next_calls(connect, slow):
    client = connect(slow)
    client.predict("numeric", MANY)
    with pytest.raises(errors.DeadlineExceeded):
        client.predict("numeric", ROW, timeout=0.02)
    assert client.predict("numeric:2", MANY).tolist() == [106] * 1024
    eventually(lambda: slow.metric("queue_rows") == 0)


def test_a_forked_process_has_its_own_connection(proxy, slow):
    script = f"""
import os, mlpserve
for url in {proxy.url, f"grpc://{slow.grpc}"}:
    client = mlpserve.Client(url)
    def show(value): print(client.predict("numeric", [[value] * 3] * 1024)[0], flush=True)
    show(1)
    if not os.fork():
        show(2)
        os._exit(0)
    os.wait()
    show(1.5)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout.split() == ["6.0", "12.0", "9.0"] * 2, run.stderr
    assert len(proxy.peers) == 2


def test_pieces_shrink_to_a_proxys_limit(open_client, proxy):
    proxy.limit = 30_000
    rows = np.arange(4096 * 3).reshape(-1, 3) / 1e6 + 1
    client = open_client(proxy.url)
    np.testing.assert_allclose(client.predict("numeric", rows), rows @ [1, 2, 3])
    assert proxy.posts == 2 + 4
    proxy.limit = 10
    with pytest.raises(errors.TooLarge):
        client.predict("numeric", rows)


def test_pauses_double_and_then_the_last_error_is_raised():
    steps = RequestSteps(Endpoint.of("http://localhost", None, None, None, None), 60, 3).server(
        None
    )
    full = errors.Overloaded("the queue is full")
    for longest, asked in [(0.2, 0), (0.4, 0), (0.8, 1)]:
        assert next(steps)[0].kind == "server"
        assert longest / 2 <= steps.throw(Transient(full, asked)) - asked <= longest
    next(steps)
    with pytest.raises(errors.Overloaded, match="the queue is full"):
        steps.throw(Transient(full))


def test_a_full_queue_is_typed_and_waited_out(connect, slow):
    impatient, patient = connect(slow, retries=0), connect(slow)
    impatient.predict("numeric", MANY)
    with ThreadPoolExecutor(1) as pool:

        def refused():
            other = pool.submit(slow.predict, "numeric", ROW)
            time.sleep(0.05)
            try:
                impatient.predict("numeric", ROW)
            except errors.Overloaded as error:
                assert patient.predict("numeric", MANY)[0] == 6
                return str(error)
            finally:
                other.result()

        assert "the queue is full" in eventually(refused)


def test_the_deadline_reaches_the_server(connect, slow):
    client = connect(slow)
    eventually(lambda: slow.metric("queue_rows") == 0)
    client.predict("mixed", [client.metadata("mixed").example] * 1024)
    answered = slow.metric("requests_total", model="mixed", outcome="ok")
    with pytest.raises(errors.DeadlineExceeded):
        client.predict("mixed", client.metadata("mixed").example, timeout=0.03)
    eventually(lambda: slow.metric("queue_rows") == 0)
    assert slow.metric("requests_total", model="mixed", outcome="ok") == answered


def test_a_server_that_is_down_or_silent(connect, bound):
    client = connect(bound, retries=0)
    assert client.ready() is False
    with pytest.raises(errors.Unavailable, match=f"cannot reach .*{bound.grpc}.*(refused|failed)"):
        client.predict("numeric", ROW)
    bound.listen()
    with pytest.raises(errors.DeadlineExceeded, match="did not answer within the timeout"):
        connect(bound, timeout=0.1).predict("numeric", ROW)


@pytest.fixture(scope="module")
def secured(models, tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca")
    trustme.CA().cert_pem.write_to_path(folder / "other-ca")
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(folder / "cert")
    issued.private_key_pem.write_to_path(folder / "key")
    files = {"tls_cert": folder / "cert", "tls_key": folder / "key"}
    keys = {"MLPSERVE_API_KEYS": KEY}
    with Server(models, env=keys, tls_client_ca=folder / "ca", **files) as running:
        running.options = files | {"tls_ca": folder / "ca", "api_key": KEY, "retries": 0}
        yield running


def test_keys_and_certificates(connect, secured):
    def predict(**changes):
        return connect(secured, **secured.options | changes).predict("numeric", ROW)

    assert predict().tolist() == [6]
    for key, message in [(None, "is required"), ("wrong", "is not valid")]:
        with pytest.raises(errors.Unauthenticated, match=message):
            predict(api_key=key)
    other = secured.options["tls_ca"].with_name("other-ca")
    with pytest.raises(errors.Unavailable, match=r"(?i)certificate.verify.failed"):
        predict(tls_ca=other)
    with pytest.raises(errors.Unavailable, match="cannot reach"):
        predict(tls_cert=None, tls_key=None)
    with pytest.raises(errors.InvalidInput, match=r"cannot use the TLS files .*absent"):
        predict(tls_ca=other.with_name("absent"))


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        ("localhost:8000", {}, "is not a server's URL"),
        ("ftp://localhost:8000", {}, "is not a server's URL"),
        ("http://localhost:port", {}, "is not a server's URL"),
        ("http://localhost:8000/v1/models/wind:predict", {}, "without the route"),
        ("grpc://localhost:8001/v2", {}, "is not a server's URL"),
        ("http://me:secret@localhost", {}, "no user or password"),
        ("http://localhost", {"api_key": "secret\r\nhost: other"}, "one line"),
        ("grpc://localhost", {"tls_ca": "ca.pem"}, "write grpcs://"),
        ("https://localhost", {"tls_cert": "cert.pem"}, "go together"),
        ("http://localhost", {"timeout": 0}, "more than 0 seconds"),
        ("http://localhost", {"retries": -1}, "0 or more"),
    ],
)
def test_mistakes_in_making_a_client(url, options, message):
    for kind in (Client, AsyncClient):
        with pytest.raises(errors.InvalidInput, match=message) as caught:
            kind(url, **options)
        assert "secret" not in str(caught.value)


def test_only_the_transport_in_use_is_imported(slow):
    script = f"""
import sys, mlpserve
heavy = "aiohttp fastapi grpc httptools onnx onnxruntime pandas polars tensorflow".split()
def show(): print(*(name for name in heavy if name in sys.modules), end=";")
mlpserve.Client, mlpserve.AsyncClient
show()
for url in {slow.rest, f"grpc://{slow.grpc}"}:
    with mlpserve.Client(url) as client:
        client.predict("numeric", [[1, 1, 1]] * 1024)
    show()
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout == ";httptools;grpc httptools;", run.stderr


def test_rows_in_the_place_of_the_name(slow):
    with Client(slow.rest) as client, pytest.raises(errors.InvalidInput, match="name"):
        client.predict([{"speed": 9}], "wind")


def test_the_wrong_port_is_explained(slow):
    for url in (slow.rest.replace("http", "grpc"), f"http://{slow.grpc}"):
        with Client(url) as client, pytest.raises(errors.MlpserveError, match="goes with port"):
            client.models()
