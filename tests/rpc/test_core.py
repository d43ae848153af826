"""What `rpc.core` assumes about grpcio's private API, checked with a real client."""

import asyncio
import threading
import time
from itertools import islice
from types import SimpleNamespace

import grpc
import pytest

from mlpserve.rpc import core

OPTIONS = [("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", 1000)]


@pytest.fixture
async def rig():
    """A server whose accepted calls wait in `calls`, and a client of it."""
    calls = asyncio.Queue()
    rig = SimpleNamespace(calls=calls, accept=calls.put_nowait)
    rig.server = core.Server(OPTIONS, lambda call: rig.accept(call))
    rig.address = f"127.0.0.1:{rig.server.bind('127.0.0.1:0')}"
    rig.server.start()
    with grpc.insecure_channel(rig.address) as channel:
        rig.unary, rig.stream = channel.unary_unary("/a.B/C"), channel.stream_stream("/a.B/D")
        await asyncio.to_thread(grpc.channel_ready_future(channel).result, 20)
        yield rig
    await rig.server.stop(0)


async def called_back(start, *arguments, **options):
    result = asyncio.get_running_loop().create_future()
    start(*arguments, lambda value=None: result.set_result(value), **options)
    return await asyncio.wait_for(result, 20)


async def code(future):
    return (await asyncio.to_thread(future.code)).name


async def test_a_call_has_its_method_headers_message_and_no_deadline(rig):
    sent = rig.unary.future(b"ask", metadata=[("x-text", "yes"), ("x-bin", b"\xff")])
    call = await rig.calls.get()
    assert (call.method, call.headers()[b"x-text"]) == (b"/a.B/C", b"yes")
    assert b"x-bin" not in call.headers()
    assert call.timeout() > 1e9
    assert [await called_back(call.receive) for _ in range(2)] == [b"ask", None]
    call.finish(b"answer")
    assert await asyncio.to_thread(sent.result) == b"answer"


async def test_a_failure_has_its_code_message_and_trailers(rig):
    sent = rig.unary.future(b"")
    (await rig.calls.get()).fail(grpc.StatusCode.NOT_FOUND, "nö", [("a", "b"), ("c-bin", b"\0")])
    assert (await code(sent), sent.details()) == ("NOT_FOUND", "nö")
    assert dict(sent.trailing_metadata()) == {"a": "b", "c-bin": b"\0"}


async def test_the_core_inflates_a_message_and_holds_it_to_the_limit(rig):
    for size, message, status in [(1000, bytes(1000), "OK"), (1001, None, "RESOURCE_EXHAUSTED")]:
        for compression in grpc.Compression:
            sent = rig.unary.future(bytes(size), compression=compression)
            call = await rig.calls.get()
            assert await called_back(call.receive) == message
            call.finish(b"")
            assert await code(sent) == status


async def test_the_core_ends_a_call_at_its_deadline(rig):
    sent = rig.unary.future(b"", timeout=1)
    call = await rig.calls.get()
    assert 0 < call.timeout() < 1.1
    await called_back(call.watch)
    assert (call.closed, await code(sent)) == (True, "DEADLINE_EXCEEDED")


async def test_operations_on_a_cancelled_call_still_call_back(rig):
    hold = threading.Event()
    sent = rig.stream(iter(hold.wait, True))
    call = await rig.calls.get()
    sent.cancel()
    hold.set()
    await called_back(call.watch)
    assert await called_back(call.receive) is None
    await called_back(call.send, b"late")


@pytest.mark.parametrize("size", [1, 1000, 100_000])
async def test_buffered_messages_call_back_and_leave_with_the_last(rig, size):
    replies = rig.stream(iter([]))
    call = await rig.calls.get()
    messages = [bytes([at]) * size for at in range(100)]
    reading = asyncio.ensure_future(asyncio.to_thread(list, islice(replies, len(messages))))
    for message in messages:
        await called_back(call.send, message, more=message is not messages[-1])
    assert await reading == messages
    ended = asyncio.Event()
    call.watch(ended.set)
    call.finish()
    await ended.wait()
    assert await code(replies) == "OK"


async def test_more_calls_than_are_asked_for_wait_in_the_core(rig):
    rig.accept = lambda call: call.receive(call.finish)
    sent = [rig.unary.future(b"%d" % at) for at in range(500)]
    time.sleep(0.2)  # the loop is busy while they arrive
    assert await asyncio.to_thread(lambda: [int(one.result()) for one in sent]) == [*range(500)]


async def test_a_bug_in_one_handler_cancels_only_its_call(rig, monkeypatch):
    logged = []
    rig.accept = lambda call: call.receive(lambda message: call.finish(b"%d" % int(message)))
    monkeypatch.setattr(core, "log_bug", lambda bug: logged.append(type(bug)))
    assert await code(rig.unary.future(b"x", timeout=20)) == "CANCELLED"
    assert logged == [ValueError]
    assert await asyncio.to_thread(rig.unary, b"7") == b"7"


async def test_a_port_in_use_binds_as_zero(rig):
    assert core.Server(OPTIONS, print).bind(rig.address) == 0


async def test_stopping_answers_open_calls_and_cancels_them_after_the_grace(rig):
    answered, stuck = rig.unary.future(b""), rig.stream(iter([]))
    calls = {call.method: call for call in [await rig.calls.get() for _ in range(2)]}
    stopping = asyncio.create_task(rig.server.stop(0.5))
    await asyncio.sleep(0.1)
    calls[b"/a.B/C"].finish(b"in time")
    assert await asyncio.to_thread(answered.result) == b"in time"
    assert not stopping.done()
    assert await code(stuck) == "UNAVAILABLE"
    calls.clear()
    await stopping
