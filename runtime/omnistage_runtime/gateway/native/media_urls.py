"""Loads the file that a URL in a request names.

A client chooses the URL, and the gateway is inside the cluster's network. So the gateway calls only the hosts
that the manifest lists. Its errors name only the host of a URL, because the rest may hold a secret.
"""

import asyncio
import binascii
import io
import re
import string
import urllib.parse
from collections.abc import Iterable

import aiohttp
from yarl import URL

from omnistage_runtime import bulk, media_hosts
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.common.options import GatewayOptions
from omnistage_runtime.gateway.memory import budget

MAX_BYTES = 40 << 20
MAX_SECONDS = 30.0
MAX_REDIRECTS = 5
MAX_URL_CHARACTERS = 8192

_REDIRECTS = (301, 302, 303, 307, 308)
_STANDARD_BASE64 = str.maketrans("-_", "+/", string.whitespace)
_BASE64_MARKER = re.compile(";base64,", re.IGNORECASE)
_BASE64_PIECE = 1 << 18

# The first matching row gives the cause. aiohttp's own messages would quote the URL.
_FAILURES = (
    (TimeoutError, "did not send the whole file in {seconds:g} s"),
    (aiohttp.ClientConnectorDNSError, "has no DNS address"),
    (aiohttp.ClientConnectorCertificateError, "has a certificate that cannot be trusted"),
    (aiohttp.ClientSSLError, "failed the TLS handshake"),
    (aiohttp.ClientConnectorError, "did not accept a connection"),
    (aiohttp.ClientResponseError, "did not respond with valid HTTP"),
    (aiohttp.ClientError, "closed the connection before the end of its response"),
    (ValueError, "cannot be called with this URL"),
)


class _UnreadableUrlError(Exception):
    def __init__(self, cause: str, status: int = 400) -> None:
        self.cause = cause
        self.status = status


async def load(url: str, param: str, options: GatewayOptions) -> bytes:
    """Return the content of a `data:` URL, or of an http(s) URL on an allowed host.

    `param` names the request's field, for errors.
    """
    try:
        if is_data_url(url):
            return await bulk.run(_decode_data_url, url, size=len(url))
        return await _download(_parse(url), options.media_hosts)
    except _UnreadableUrlError as error:
        message = f"The URL in {param!r} cannot be read: {error.cause}."
        raise RequestError(message, error.status, param) from None


def is_data_url(url: str) -> bool:
    return url[:5].lower() == "data:"


def from_base64(text: str, start: int = 0) -> bytes:
    """Decode standard or URL-safe base64, with or without line breaks and padding. Raises ValueError.

    It works in pieces, so that the text is never copied and the calling thread often releases the GIL. The
    result is not counted against the memory budget, because the cost of the text already includes it.
    """
    data = io.BytesIO()
    remainder = ""
    for offset in range(start, len(text), _BASE64_PIECE):
        bulk.checkpoint()
        digits = remainder + text[offset : offset + _BASE64_PIECE].translate(_STANDARD_BASE64)
        ready = len(digits.rstrip("=")) // 4 * 4
        if "=" in digits[:ready]:
            raise ValueError("it has padding before its end")
        data.write(binascii.a2b_base64(digits[:ready], strict_mode=True))
        remainder = digits[ready : ready + 4]
    remainder = remainder.rstrip("=")
    data.write(binascii.a2b_base64(remainder + "=" * (-len(remainder) % 4), strict_mode=True))
    return data.getvalue()


def _decode_data_url(url: str) -> bytes:
    # The data does not always start at the first comma. The media type of a browser's recording has commas.
    marker = _BASE64_MARKER.search(url, 0, MAX_URL_CHARACTERS)
    if marker is None:
        raise _UnreadableUrlError("a data URL must begin with data:TYPE;base64, and a comma")
    try:
        return from_base64(url, marker.end())
    except ValueError:
        raise _UnreadableUrlError("its data is not valid base64") from None


def _parse(text: str, base: URL | None = None) -> URL:
    if len(text) > MAX_URL_CHARACTERS:
        raise _UnreadableUrlError(f"it is not a data URL, and is longer than {MAX_URL_CHARACTERS} characters")
    try:
        # Escapes stay as they are, since a signature may cover them.
        url = URL(urllib.parse.quote(text.strip(), safe=string.punctuation), encoded=True)
        url = base.join(url) if base else url
        if url.scheme in ("http", "https") and url.raw_host and url.port:
            return url
    except ValueError:
        pass
    raise _UnreadableUrlError(
        "it redirects to something that is not an http(s) URL"
        if base
        else "it is not a data, http or https URL"
    )


async def _download(url: URL, hosts: Iterable[str]) -> bytes:
    try:
        async with asyncio.timeout(MAX_SECONDS), aiohttp.ClientSession(trust_env=False) as session:
            for hop in range(MAX_REDIRECTS + 1):
                if not media_hosts.allows(hosts, url):
                    subject = "it redirects to" if hop else "it names"
                    raise _UnreadableUrlError(
                        f"{subject} {_quoted_host(url)}, which is not in spec.gateway.mediaHosts"
                    )
                async with session.get(url, allow_redirects=False) as response:
                    if response.status not in _REDIRECTS or "Location" not in response.headers:
                        return await _read_body(response)
                    url = _parse(response.headers["Location"], url)
    except (TimeoutError, aiohttp.ClientError, ValueError) as error:
        cause = next(text for kind, text in _FAILURES if isinstance(error, kind))
        raise _UnreadableUrlError(f"{_quoted_host(url)} {cause.format(seconds=MAX_SECONDS)}") from None
    raise _UnreadableUrlError(f"it redirects more than {MAX_REDIRECTS} times")


async def _read_body(response: aiohttp.ClientResponse) -> bytes:
    if response.status != 200:
        raise _UnreadableUrlError(f"{_quoted_host(response.url)} responded with the status {response.status}")
    body = io.BytesIO()
    # aiohttp decompresses a compressed body only as fast as it is read.
    while max(body.tell(), response.content_length or 0) <= MAX_BYTES:
        if not (piece := await response.content.read(1 << 18)):
            return body.getvalue()
        budget.reserve(len(piece))
        body.write(piece)
    raise _UnreadableUrlError(f"the file is larger than {MAX_BYTES >> 20} MiB", 413)


def _quoted_host(url: URL) -> str:
    return repr(url.raw_authority.rpartition("@")[2][:260])
