"""grpcio's C core, driven from the event loop. No other module uses grpcio's private API.

`grpc.aio` spends a task, several futures and two thread switches on each step of a call. Here the
loop takes events off the core's completion queue itself, so all the calls that are waiting join one
batch. The core still does HTTP/2, TLS, flow control, compression, deadlines and size limits.
`tests/rpc/test_core.py` pins what this module assumes about it.
"""

import asyncio
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from time import monotonic, time
from typing import Any

import grpc
from grpc._cython import cygrpc  # type: ignore[attr-defined]

from mlpserve.base import busy_poll
from mlpserve.serving.monitoring.logs import log_bug

_ACCEPTING = 64  # requests for a new call that are kept outstanding
_TURN_SECONDS = 0.002  # after this long, the loop goes on to its other work
# A busy loop gives the queue less: a share of the time since its last turn, and at least this long.
# That splits a core about evenly with REST, since the core's own threads take as long again.
_BUSY_SHARE, _BUSY_TURN_SECONDS = 0.3, 0.00025
_ACTIVE_SECONDS = 0.05  # since the last event, for which calls count as still coming
_BUSY_TURNS = 3  # with no other work, after which the loop is no longer busy

_Headers = cygrpc.SendInitialMetadataOperation
_Message = cygrpc.SendMessageOperation
_Status = cygrpc.SendStatusFromServerOperation
_Receive = cygrpc.ReceiveMessageOperation
_Closed = cygrpc.ReceiveCloseOnServerOperation
_BUFFER_HINT = cygrpc.WriteFlag.buffer_hint


class Call:
    """One call, used only on the event loop. One `receive` and one `send` may be under way.

    `finish` or `fail` ends it. Operations on a cancelled call do nothing, and still call back.
    """

    __slots__ = ("_accepted", "_headers_sent", "_start", "_watched", "closed", "method")

    def __init__(self, accepted: Any) -> None:
        self._accepted, self._start = accepted, accepted.call.start_server_batch
        self.method: bytes = accepted.call_details.method
        self.closed = False  # it has been ended, or `watch` has seen it cancelled
        self._headers_sent = self._watched = False

    def headers(self) -> dict[bytes, bytes]:
        pairs = self._accepted.invocation_metadata
        return {key.encode(): value.encode() for key, value in pairs if isinstance(value, str)}

    def header(self, name: str) -> bytes | None:
        """Quicker than `headers` for one."""
        for key, value in self._accepted.invocation_metadata:
            if key == name:
                return str(value).encode()
        return None

    def timeout(self) -> float:
        """The seconds until the client's deadline. With none, that is a very large number."""
        deadline: float = self._accepted.call_details.deadline
        return deadline - time()

    def receive(self, then: Callable[[bytes | None], object]) -> None:
        """`then` gets the next message, or None if no more will come."""
        self._start((_Receive(0),), lambda event: then(event.batch_operations[0].message()))

    def send(self, message: bytes, then: Callable[[], object], more: bool = False) -> None:
        """`then` runs once flow control lets the message go. With `more`, it waits for the next."""
        if self._headers_sent:
            operations = [_Message(message, _BUFFER_HINT if more else 0)]
        else:  # buffered headers would never be written, and so never call back
            self._headers_sent, operations = True, [_Headers(None, 0), _Message(message, 0)]
        self._start(operations, lambda _: then())

    def watch(self, then: Callable[[], object] | None = None) -> None:
        """Set `closed`, and run `then`, when the call ends for any reason."""

        def ended(event: Any) -> None:
            self.closed = True
            if then:
                then()

        if not (self._watched or self.closed):
            self._watched = True
            self._start((_Closed(0),), ended)

    def finish(self, message: bytes | None = None) -> None:
        status = _Status(None, 0, b"", 0)
        self._end([status] if message is None else [_Message(message, 0), status])

    def fail(
        self, code: grpc.StatusCode, message: str, trailers: Sequence[tuple[str, str | bytes]]
    ) -> None:
        """Before any `send`, this is a trailers-only reply, which clients may retry."""
        self._end([_Status(tuple(trailers), code.value[0], message.encode(), 0)])

    def _end(self, operations: list[Any]) -> None:
        if self.closed:
            return
        self.closed = True
        if not self._headers_sent:
            operations.append(_Headers(None, 0))
        if not self._watched:  # without this, the core cancels each call as it frees it: 30% slower
            operations.append(_Closed(0))
        self._start(operations, _ignore)


class Server:
    """The loop and one thread take turns at the queue. The thread waits only to wake the loop."""

    def __init__(
        self,
        options: Iterable[tuple[str, int]],
        accept: Callable[[Call], None],
        count_other_work: Callable[[], int] = int,
    ) -> None:
        """`count_other_work` rises with each request that the loop takes from elsewhere."""
        self._loop, self._accept = asyncio.get_running_loop(), accept
        self._queue = cygrpc.CompletionQueue()
        self._server = cygrpc.Server(tuple(options), False)
        self._server.register_completion_queue(self._queue)
        self._threads_turn = threading.Lock()
        self._count_other_work = count_other_work
        self._other_work, self._busy_turns = 0, 0
        self._last_event, self._back_to_back = 0.0, False
        self._stopping, self._stopped = False, asyncio.Event()

    def bind(self, address: str, credentials: Any = None) -> int:
        """The port, or 0 if it cannot be bound. `credentials` are `grpc.ServerCredentials`."""
        secure = [credentials._credentials] if credentials else []
        return int(self._server.add_http2_port(address.encode(), *secure))

    def start(self) -> None:
        self._server.start()
        for _ in range(_ACCEPTING):
            self._server.request_call(self._queue, self._queue, self._accepted)
        self.thread = threading.Thread(target=self._wait, name="grpc-queue", daemon=True)
        self.thread.start()

    async def stop(self, grace: float) -> None:
        """Stop listening, and cancel the calls that are still open after `grace` seconds."""
        self._stopping = True
        self._server.shutdown(self._queue, lambda _: self._stopped.set())
        overdue = self._loop.call_later(grace, self._server.cancel_all_calls)
        await self._stopped.wait()
        overdue.cancel()

    def _accepted(self, event: Any) -> None:
        if not self._stopping:
            self._server.request_call(self._queue, self._queue, self._accepted)
        if event.success:
            self._back_to_back = monotonic() - self._last_event < busy_poll.SECONDS
            self._accept(Call(event))

    def _wait(self) -> None:
        while self._threads_turn.acquire() and not self._stopped.is_set():
            self._loop.call_soon_threadsafe(self._drain, self._queue.poll())

    def _drain(self, event: Any = None) -> None:
        """Each event's tag is the function that handles it. An empty queue gives no tag."""
        poll, now = self._queue.poll, monotonic()
        busy = self._share_cpu(now)
        if (event := event or poll(0)).tag is not None:
            share = max(_BUSY_TURN_SECONDS, (now - self._last_event) * _BUSY_SHARE)
            until = now + (min(share, _TURN_SECONDS) if busy else _TURN_SECONDS)
            try:
                while event.tag is not None:
                    event.tag(event)
                    self._last_event = monotonic()
                    if self._last_event > until:
                        break
                    event = poll(0)
            except Exception as error:  # the call is dropped, and so cancelled; the others go on
                log_bug(error)
        elif self._back_to_back and now - self._last_event < busy_poll.SECONDS:
            os.sched_yield()
        elif not busy:
            return self._threads_turn.release()
        # The batch runs first, and its replies' events are then taken without waking the thread.
        self._loop.call_soon(self._drain)
        return None

    def _share_cpu(self, now: float) -> bool:
        """Whether the loop is busy with other work while calls keep coming.

        It would then keep the core's threads off a shared CPU, and ours from the interpreter, for
        milliseconds at each step of a call. So it gives way, and polls the queue in every turn.
        """
        before, self._other_work = self._other_work, self._count_other_work()
        if before != self._other_work and now - self._last_event < _ACTIVE_SECONDS:
            self._busy_turns = _BUSY_TURNS
            os.sched_yield()
        elif self._busy_turns:
            self._busy_turns -= 1
        return self._busy_turns > 0


def _ignore(event: Any) -> None:
    pass
