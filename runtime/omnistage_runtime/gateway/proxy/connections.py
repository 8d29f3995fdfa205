"""The connection pool for the heads of cells, which can also end the connections to a head that is lost.

A head on a lost node never closes its connections. Shutting their sockets down from this side makes it look
like a head that has crashed. So the rest of the gateway handles only one kind of failure, and the data that
has already arrived is still delivered.
"""

import contextlib
import socket
import weakref
from pathlib import Path

import aiohttp

from omnistage_runtime.gateway.http import listeners
from omnistage_runtime.vllm_omni import credentials

BUFFER_BYTES = 32 << 10
"""How much data is buffered for a slow reader before the sender is paused."""
MAX_HEADER_BYTES = 64 << 10

_CONNECT_SECONDS = 3
# Shorter than vLLM's five seconds, so that a head never closes a connection while a request is being sent.
_IDLE_SECONDS = 3
# The kernel drops a silent peer after 5 + 5 * 2 seconds. A busy head's kernel still responds to the probes.
_KEEPALIVE_OPTIONS = {"TCP_KEEPIDLE": 5, "TCP_KEEPCNT": 5, "TCP_KEEPINTVL": 2}

NOT_CONNECTED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
"""Failures that occur before any of the request was sent."""


class CredentialRejectedError(aiohttp.ClientError):
    """The head and this gateway have different pipeline tokens."""


class HeadConnections:
    """An HTTP session that sends the gateway's credential with every request."""

    def __init__(self, token_file: Path) -> None:
        self._credentials = credentials.GatewayCredentials(token_file)
        self._peers: weakref.WeakKeyDictionary[socket.socket, object] = weakref.WeakKeyDictionary()
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0, keepalive_timeout=_IDLE_SECONDS, socket_factory=self._create_socket
            ),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            auto_decompress=False,
            read_bufsize=BUFFER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
            middlewares=[self._authenticate],
        )

    def disconnect(self, host: str, port: int) -> None:
        """Shut down every connection to this address, which fails the requests that use them."""
        for connection, peer in list(self._peers.items()):
            if peer == (host, port):
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    async def _authenticate(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        request.headers[credentials.HEADER] = self._credentials.for_head(request.url.raw_host or "")
        response = await send(request)
        if credentials.REJECTED_HEADER in response.headers:
            response.close()
            raise CredentialRejectedError("the head rejects this gateway's credential")
        return response

    def _create_socket(self, target: aiohttp.AddrInfoType) -> socket.socket:
        family, kind, protocol, _, address = target
        connection = socket.socket(family, kind, protocol)
        listeners.enable_keepalive(connection, _KEEPALIVE_OPTIONS)
        self._peers[connection] = address[:2]
        return connection
