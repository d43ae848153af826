"""Listening sockets."""

import ipaddress
import os
import select
import socket
from contextlib import suppress

from mlpserve.errors import InvalidInput, quote

BACKLOG = 4096


def resolve(host: str) -> str:
    """The one address that both ports will use."""
    try:
        found = socket.getaddrinfo(host, 0, proto=socket.IPPROTO_TCP)
    except (OSError, UnicodeError) as error:
        raise InvalidInput(f"cannot listen on the host {quote(host)}: {error}") from None
    return str(min(found, key=lambda info: info[0] != socket.AF_INET)[4][0])


def is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def join(address: str, port: int) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def bind(address: str, port: int, *, shared: bool = False) -> socket.socket:
    """A bound socket that does not listen yet. The kernel balances between `shared` ones."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    # Without the protocol, asyncio leaves Nagle's algorithm on for every connection.
    bound = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, shared)
    try:
        bound.bind((address, port))
    except OSError as error:
        bound.close()
        raise unusable(address, port, error.strerror) from None
    return bound


def listener(port: int) -> int | None:
    """The descriptor on which a library listens on this port, where the system will say."""
    with suppress(OSError):
        for descriptor in map(int, os.listdir("/dev/fd")):  # noqa: PTH208
            with suppress(OSError):
                found = socket.socket(fileno=descriptor)
                try:
                    listens = found.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
                    if listens and found.getsockname()[1] == port:
                        return descriptor
                finally:
                    found.detach()
    return None


def unattended(listening: int | None) -> bool:
    """Whether a listening socket is closed, or has connections that no one has accepted yet."""
    if listening is None:
        return False
    poll = select.poll()
    poll.register(listening, select.POLLIN)
    return bool(poll.poll(0))


def unusable(address: str, port: int, cause: object) -> InvalidInput:
    return InvalidInput(
        f"cannot listen on {join(address, port)}: {cause}; "
        "choose another port with --http-port, --grpc-port or --metrics-port"
    )
