"""`ModelInfer` and `ModelStreamInfer`. They run on callbacks, with no task or future."""

from collections import deque

from mlpserve.errors import InvalidInput, MlpserveError, Unavailable
from mlpserve.protocol import infer_grpc
from mlpserve.protocol.grpc_status import status_of
from mlpserve.rpc.core import Call
from mlpserve.serving.request import RequestContext
from mlpserve.serving.service import Service
from mlpserve_proto.inference_pb2 import ModelInferRequest

# A stream is not read while this many of its requests, or this many bytes, await their replies.
_READ_AHEAD = 256
_READ_AHEAD_BYTES = 1 << 20


class Unary:
    """One `ModelInfer` call, and the `Caller` of its request."""

    __slots__ = ("_call", "_service")

    def __init__(self, service: Service, call: Call) -> None:
        self._service, self._call = service, call

    def received(self, payload: bytes | None) -> None:
        if payload is None:  # a cancelled or oversized call has already had its status
            self.set_exception(InvalidInput("the call holds no message"))
            return
        request = RequestContext(self._service, "grpc", self, self._call.timeout())
        if tracer := self._service.tracer:
            request = tracer.follow(request, self._call.header("traceparent"))
        if (parsed := _parse(request, payload)) and _submit(request, *parsed):
            self._call.watch()

    def done(self) -> bool:
        return self._call.closed

    def set_result(self, reply: bytes) -> None:
        self._call.finish(reply)

    def set_exception(self, error: MlpserveError) -> None:
        self._call.fail(*status_of(error))


class Stream:
    """One `ModelStreamInfer` call. It reads ahead, so its requests share batches.

    Replies go out in the order of the requests.
    """

    def __init__(self, service: Service, call: Call) -> None:
        self._service, self.call = service, call
        self.strict = call.header("triton_grpc_error") == b"true"
        self._parent = call.header("traceparent")
        self._slots: deque[_Slot] = deque()
        self._bytes = 0
        self._reading = self._sending = self._input_ended = False
        self._ending: MlpserveError | None = None

    def shut_down(self, cause: MlpserveError | None = None) -> None:
        """Answer what has been read, and then end with `cause`, or else as UNAVAILABLE."""
        if not self._input_ended:
            self._input_ended = True
            self._ending = cause or Unavailable("the server is shutting down")
            self.advance()

    def advance(self) -> None:
        """Start the next send and the next receive, where each is possible."""
        call, slots = self.call, self._slots
        if call.closed:
            return slots.clear()
        if not self._sending and slots and (outcome := slots[0].outcome) is not None:
            self._bytes -= slots.popleft().size
            if isinstance(outcome, MlpserveError):
                return call.fail(*status_of(outcome))
            self._sending = True
            call.send(outcome, self._sent, more=bool(slots) and type(slots[0].outcome) is bytes)
        if self._input_ended:
            if not (slots or self._sending):
                call.fail(*status_of(self._ending)) if self._ending else call.finish()
        elif not self._reading and len(slots) < _READ_AHEAD and self._bytes < _READ_AHEAD_BYTES:
            self._reading = True
            call.receive(self._received)
        return None

    def _sent(self) -> None:
        self._sending = False
        self.advance()

    def _received(self, payload: bytes | None) -> None:
        if payload is None:
            self._input_ended = True
        elif not (self._input_ended or self.call.closed):
            self._slots.append(slot := _Slot(self))
            request = RequestContext(self._service, "grpc", slot)
            if tracer := self._service.tracer:
                request = tracer.follow(request, self._parent)
            if parsed := _parse(request, payload):
                slot.request_id, slot.size = request.id, parsed[1]
                self._bytes += slot.size
                _submit(request, *parsed)
        self._reading = False
        self.advance()


class _Slot:
    """One request's place in a stream, and its `Caller`."""

    __slots__ = ("_stream", "outcome", "request_id", "size")

    def __init__(self, stream: Stream) -> None:
        self._stream, self.size, self.request_id = stream, 0, ""
        self.outcome: bytes | MlpserveError | None = None  # an error ends the stream

    def done(self) -> bool:
        return self._stream.call.closed

    def set_result(self, reply: bytes) -> None:
        self.outcome = infer_grpc.stream_reply(reply)
        self._stream.advance()

    def set_exception(self, error: MlpserveError) -> None:
        strict = self._stream.strict
        self.outcome = error if strict else infer_grpc.stream_failure(error, self.request_id)
        self._stream.advance()


def _parse(request: RequestContext, payload: bytes) -> tuple[ModelInferRequest, int] | None:
    """The message, and its size once inflated."""
    try:
        payload = request.service.body_limits.inflated(payload)
        message = infer_grpc.parse(ModelInferRequest, payload)
    except MlpserveError as error:
        request.fail(error)
        return None
    request.id = message.id
    return message, len(payload)


def _submit(request: RequestContext, message: ModelInferRequest, size: int) -> bool:
    name, version = message.model_name, message.model_version
    return request.service.submit(request, name, version, infer_grpc.decode, message, size)
