"""The gRPC port, served by grpcio."""

import grpc

from mlpserve.rpc.grpcio import Dispatcher
from mlpserve.rpc.handlers import Handlers
from mlpserve.runtime import ports
from mlpserve.serving.settings import MAX_HEADER_BYTES, MAX_STREAMS, Settings


class GrpcListener:
    def __init__(self, settings: Settings, handlers: Handlers) -> None:
        self._settings, self._handlers = settings, handlers

    async def start(self, shared: bool) -> int:
        self._server = grpc.aio.server(
            handlers=[Dispatcher(self._handlers)], options=_options(self._settings, shared)
        )
        port = self._bind(self._settings)
        await self._server.start()
        return port

    async def stop(self, grace: float) -> None:
        await self._server.stop(grace)

    def _bind(self, settings: Settings) -> int:
        address = ports.join(settings.host, settings.grpc_port)
        try:
            if not (settings.tls_cert and settings.tls_key):
                return self._server.add_insecure_port(address)
            authority = settings.tls_client_ca.read_bytes() if settings.tls_client_ca else None
            identity = (settings.tls_key.read_bytes(), settings.tls_cert.read_bytes())
            credentials = grpc.ssl_server_credentials([identity], authority, bool(authority))
            return self._server.add_secure_port(address, credentials)
        except RuntimeError:
            raise ports.unusable(settings.host, settings.grpc_port, "it is in use") from None


def _options(settings: Settings, shared: bool) -> list[tuple[str, int]]:
    return [
        ("grpc.so_reuseport", int(shared)),
        ("grpc.max_receive_message_length", settings.max_request_bytes),
        ("grpc.absolute_max_metadata_size", MAX_HEADER_BYTES),
        ("grpc.max_metadata_size", MAX_HEADER_BYTES),
        ("grpc.max_concurrent_streams", MAX_STREAMS),
        ("grpc.server_handshake_timeout_ms", int(settings.client_timeout * 1000)),
        ("grpc.max_connection_idle_ms", int(settings.keep_alive * 1000)),
        # A client that froze or vanished in a call would otherwise hold its buffers for two hours.
        ("grpc.keepalive_time_ms", int(settings.keep_alive * 1000)),
        ("grpc.keepalive_timeout_ms", int(settings.client_timeout * 1000)),
        ("grpc.http2.ping_timeout_ms", int(settings.client_timeout * 1000)),
        ("grpc.enable_channelz", 0),
        # Past these, grpcio cancels calls at random; the batcher's queue does that job here.
        ("grpc.server.max_pending_requests", 65_536),
        ("grpc.server.max_pending_requests_hard_limit", 65_536),
    ]
