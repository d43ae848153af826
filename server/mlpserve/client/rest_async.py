"""REST over aiohttp."""

import asyncio
import io
from typing import Any

import aiohttp

from mlpserve.client import rest
from mlpserve.client.endpoint import Endpoint
from mlpserve.client.messages import Request, Transient

_CONNECTIONS = 256
_ONE_WRITE_BYTES = 1 << 20  # aiohttp warns about a larger body, unless it is file-like.


class Transport:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._context = endpoint, endpoint.tls_context()
        self._origin = f"{endpoint.scheme}://{endpoint.address}"
        self._session: aiohttp.ClientSession | None = None  # it needs a running loop

    async def send(self, request: Request, seconds: float) -> Any:
        endpoint = self._endpoint
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=_CONNECTIONS, ssl=self._context or True),
                timeout=aiohttp.ClientTimeout(),
                cookie_jar=aiohttp.DummyCookieJar(),
            )
        method, path, headers, body = rest.write(endpoint, request, seconds)
        data = io.BytesIO(body) if body and len(body) > _ONE_WRITE_BYTES else body
        try:
            async with (
                asyncio.timeout(seconds),
                self._session.request(
                    method, self._origin + path, data=data, headers=headers, allow_redirects=False
                ) as reply,
            ):
                content = await reply.read()
        except TimeoutError:
            raise endpoint.timed_out() from None
        except aiohttp.ClientSSLError as error:
            raise endpoint.unreachable(error.__cause__) from None
        except aiohttp.ClientResponseError:  # not HTTP
            raise endpoint.unreadable_reply() from None
        except (aiohttp.ClientError, OSError) as error:
            raise Transient(endpoint.unreachable(error.__cause__ or error)) from None
        return rest.read(endpoint, request, reply.status, reply.headers, content)

    async def close(self) -> None:
        if self._session:
            await self._session.close()
