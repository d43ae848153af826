import asyncio
import inspect
from contextlib import ExitStack

import pytest

from mlpserve import AsyncClient, Client


class Awaited:
    """An `AsyncClient` whose methods block, so that one test serves both clients."""

    def __init__(self, url, **options):
        self._client, self._runner = AsyncClient(url, **options), asyncio.Runner()

    def __getattr__(self, name):
        method = getattr(self._client, name)
        assert inspect.iscoroutinefunction(method)
        return lambda *arguments, **options: self._runner.run(method(*arguments, **options))

    def sleep(self, seconds):
        """With the loop running, as it would be in a real program."""
        self._runner.run(asyncio.sleep(seconds))

    def __enter__(self):
        self._runner.run(self._client.__aenter__())
        return self

    def __exit__(self, *_):
        with self._runner:
            self._runner.run(self._client.__aexit__())


@pytest.fixture(params=[Client, Awaited], ids=["blocking", "async"])
def open_client(request):
    """Makes a client of a URL, and closes it after the test."""
    with ExitStack() as stack:
        yield lambda url, **options: stack.enter_context(request.param(url, **options))


@pytest.fixture(params=["rest", "grpc"])
def connect(request, open_client):
    """Makes a client of a test server: each of the four kinds in turn."""

    def connect(server, **options):
        tls = "s" * server.rest.startswith("https")
        url = server.rest if request.param == "rest" else f"grpc{tls}://{server.grpc}"
        return open_client(url, **options)

    return connect


@pytest.fixture
def client(connect, server):
    return connect(server)
