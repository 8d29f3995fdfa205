"""The bytes behind a URL in a request.

A client chooses the URL, and the gateway sits inside the cluster's network. So it calls only the hosts that
the manifest lists, and its errors name no more of a URL than its host: the rest may hold a secret.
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

# The first that fits is the cause. aiohttp's own words would quote the URL.
_FAILURES = (
    (TimeoutError, "did not send the whole file in {seconds:g} s"),
    (aiohttp.ClientConnectorDNSError, "has no address"),
    (aiohttp.ClientConnectorCertificateError, "has a certificate that cannot be trusted"),
    (aiohttp.ClientSSLError, "failed the TLS handshake"),
    (aiohttp.ClientConnectorError, "takes no connection"),
    (aiohttp.ClientResponseError, "does not answer in HTTP"),
    (aiohttp.ClientError, "broke off its answer"),
    (ValueError, "cannot be called with this URL"),
)


class _RefusedError(Exception):
    def __init__(self, cause: str, status: int = 400) -> None:
        self.cause, self.status = cause, status


async def load(url: str, param: str, options: GatewayOptions) -> bytes:
    """What a `data:` URL holds, or an http(s) one on an allowed host. `param` names the field, for errors."""
    try:
        if is_data_url(url):
            return await bulk.run(_inline, url, size=len(url))
        return await _download(_parse(url), options.media_hosts)
    except _RefusedError as refusal:
        message = f"The URL in {param!r} cannot be read: {refusal.cause}."
        raise RequestError(message, refusal.status, param) from None


def is_data_url(url: str) -> bool:
    return url[:5].lower() == "data:"


def from_base64(text: str, start: int = 0) -> bytes:
    """In either alphabet, wrapped or not, padded or not. Raises ValueError.

    It goes in pieces, so that the text is never copied, and a thread that calls it lets the event loop run.
    The result is not counted against the memory budget, since the text's own cost includes it.
    """
    data, held = io.BytesIO(), ""
    for at in range(start, len(text), _BASE64_PIECE):
        bulk.checkpoint()
        digits = held + text[at : at + _BASE64_PIECE].translate(_STANDARD_BASE64)
        ready = len(digits.rstrip("=")) // 4 * 4
        if "=" in digits[:ready]:
            raise ValueError("it has padding before its end")
        data.write(binascii.a2b_base64(digits[:ready], strict_mode=True))
        held = digits[ready : ready + 4]
    held = held.rstrip("=")
    data.write(binascii.a2b_base64(held + "=" * (-len(held) % 4), strict_mode=True))
    return data.getvalue()


def _inline(url: str) -> bytes:
    # A browser's recording has a comma in its type, between its codecs.
    if not (marker := _BASE64_MARKER.search(url, 0, MAX_URL_CHARACTERS)):
        raise _RefusedError("a data URL must begin with data:TYPE;base64, and a comma")
    try:
        return from_base64(url, marker.end())
    except ValueError:
        raise _RefusedError("its data is not valid base64") from None


def _parse(text: str, base: URL | None = None) -> URL:
    if len(text) > MAX_URL_CHARACTERS:
        raise _RefusedError(f"it is not a data URL, and is longer than {MAX_URL_CHARACTERS} characters")
    try:
        # Escapes stay as they are, since a signature may cover them.
        url = URL(urllib.parse.quote(text.strip(), safe=string.punctuation), encoded=True)
        url = base.join(url) if base else url
        if url.scheme in ("http", "https") and url.raw_host and url.port:
            return url
    except ValueError:
        pass
    raise _RefusedError(
        "it redirects to what is not an http(s) URL" if base else "it is not a data, http or https URL"
    )


async def _download(url: URL, hosts: Iterable[str]) -> bytes:
    try:
        async with asyncio.timeout(MAX_SECONDS), aiohttp.ClientSession(trust_env=False) as session:
            for hop in range(MAX_REDIRECTS + 1):
                if not media_hosts.allows(hosts, url):
                    way = "it redirects to" if hop else "it names"
                    raise _RefusedError(f"{way} {_host(url)}, which is not in spec.gateway.mediaHosts")
                async with session.get(url, allow_redirects=False) as response:
                    if response.status not in _REDIRECTS or "Location" not in response.headers:
                        return await _body(response)
                    url = _parse(response.headers["Location"], url)
    except (TimeoutError, aiohttp.ClientError, ValueError) as error:
        cause = next(words for kind, words in _FAILURES if isinstance(error, kind))
        raise _RefusedError(f"{_host(url)} {cause.format(seconds=MAX_SECONDS)}") from None
    raise _RefusedError(f"it redirects more than {MAX_REDIRECTS} times")


async def _body(response: aiohttp.ClientResponse) -> bytes:
    if response.status != 200:
        raise _RefusedError(f"{_host(response.url)} answered with the status {response.status}")
    body = io.BytesIO()
    # aiohttp unpacks a compressed body only as fast as it is read.
    while max(body.tell(), response.content_length or 0) <= MAX_BYTES:
        if not (piece := await response.content.read(1 << 18)):
            return body.getvalue()
        budget.reserve(len(piece))
        body.write(piece)
    raise _RefusedError(f"the file is larger than {MAX_BYTES >> 20} MiB", 413)


def _host(url: URL) -> str:
    return repr(url.raw_authority.rpartition("@")[2][:260])
