"""Which request heads take the fast path."""

import pytest

from mlpserve.rest.uvicorn_protocol.heads import HeadParser
from mlpserve.serving.api_keys import Keys
from mlpserve.serving.service import Service
from mlpserve.serving.settings import Settings


@pytest.fixture
def parse():
    parser = HeadParser(Service(Settings(), Keys(["key"])))
    start = "POST /v1/models/wind/versions/2:predict HTTP/1.1"
    return lambda *lines: parser.parse("\r\n".join([start, *lines]).encode())


def test_headers_that_differ_in_each_request_share_one_target(parse):
    first, second = (
        parse("X-Api-Key: key", f"traceparent: {n}", f"X-Request-Id: {n}", f"Content-Length: {n}")
        for n in (10, 20)
    )
    assert first[0] is second[0]
    assert (first[0][:2], first[1:], second[1:]) == (
        ("wind", "2"),
        (10, "10", b"10"),
        (20, "20", b"20"),
    )


def test_a_cached_target_never_admits_another_key(parse):
    assert parse("Authorization: Bearer key", "Content-Length: 9")
    for lines in (["Authorization: Bearer kez"], ["X-Authorization: Bearer key"], []):
        assert parse(*lines, "Content-Length: 9") is None
