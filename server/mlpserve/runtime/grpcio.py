"""The gRPC port, served by grpcio."""

from typing import Any

import grpc

from mlpserve.base.cores import batch_scheduled_threads
from mlpserve.rpc import core
from mlpserve.rpc.dispatch import Dispatcher
from mlpserve.runtime import ports
from mlpserve.runtime.credentials import Tls
from mlpserve.serving.service import Service
from mlpserve.serving.settings import MAX_HEADER_BYTES, MAX_STREAMS, Settings

_NEVER = 2**31 - 1


class GrpcListener:
    def __init__(self, service: Service, tls: Tls | None) -> None:
        self._tls = tls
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
            if not (port := self._server.bind(address, self._credentials())):
                raise ports.unusable(settings.host, settings.grpc_port, "it is in use")
            self._server.start()
        self._socket = ports.listener(port)
        return port

    def failing(self) -> bool:
        return not self._server.thread.is_alive() or ports.unattended(self._socket)

    def rotate(self, tls: Tls | None) -> None:
        self._tls = tls
        self._dispatcher.end_revoked_streams()

    async def stop(self, grace: float) -> None:
        self._dispatcher.end_streams()
        await self._server.stop(grace)

    def _credentials(self) -> grpc.ServerCredentials | None:
        if not (offered := self._tls):
            return None

        def fetch() -> Any:
            """On one of grpcio's threads, before each handshake. None keeps the last."""
            nonlocal offered
            if (tls := self._tls) is None or tls is offered:
                return None
            offered = tls
            return _configuration(tls)

        mutual = offered.authority is not None
        return grpc.dynamic_ssl_server_credentials(_configuration(offered), fetch, mutual)


def _configuration(tls: Tls) -> grpc.ServerCertificateConfiguration:
    return grpc.ssl_server_certificate_configuration([(tls.key, tls.chain)], tls.authority)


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
        # By default, grpcio drops a client that pings more often than once in five minutes.
        ("grpc.http2.max_ping_strikes", 0),
        ("grpc.max_allowed_incoming_connections", settings.max_connections),
        # Calls that are under way go on, however long they take.
        ("grpc.max_connection_age_ms", int(settings.grpc_max_age * 1000) or _NEVER),
        # grpcio would inflate every call's message at once. `BodyLimits` does it within a budget.
        ("grpc.per_message_decompression", 0),
        ("grpc.enable_channelz", 0),
        # Past these, grpcio cancels calls at random; the batcher's queue does that job here.
        ("grpc.server.max_pending_requests", 65_536),
        ("grpc.server.max_pending_requests_hard_limit", 65_536),
    ]
