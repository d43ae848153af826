"""The gRPC port, served by grpcio."""

import grpc

from mlpserve.base.cores import batch_scheduled_threads
from mlpserve.rpc import core
from mlpserve.rpc.dispatch import Dispatcher
from mlpserve.runtime import ports
from mlpserve.serving.service import Service
from mlpserve.serving.settings import MAX_HEADER_BYTES, MAX_STREAMS, Settings


class GrpcListener:
    def __init__(self, service: Service) -> None:
        self._settings, self._dispatcher = service.settings, Dispatcher(service)
        self._arrivals = service.arrivals

    def start(self, shared: bool) -> int:
        """Listen, and return the port."""
        settings = self._settings
        with batch_scheduled_threads():
            self._server = core.Server(
                _options(settings, shared), self._dispatcher.accept, lambda: self._arrivals["rest"]
            )
            address = ports.join(settings.host, settings.grpc_port)
            if not (port := self._server.bind(address, _credentials(settings))):
                raise ports.unusable(settings.host, settings.grpc_port, "it is in use")
            self._server.start()
        return port

    async def stop(self, grace: float) -> None:
        self._dispatcher.end_streams()
        await self._server.stop(grace)


def _credentials(settings: Settings) -> grpc.ServerCredentials | None:
    if not (settings.tls_cert and settings.tls_key):
        return None
    authority = settings.tls_client_ca.read_bytes() if settings.tls_client_ca else None
    identity = (settings.tls_key.read_bytes(), settings.tls_cert.read_bytes())
    return grpc.ssl_server_credentials([identity], authority, bool(authority))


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
