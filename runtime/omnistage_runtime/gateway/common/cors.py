"""Enforces `spec.gateway.corsOrigins`: which web pages may call a gateway from a browser.

A browser sends a preflight request before most requests to another origin. It sends none before it
opens a WebSocket or posts a form, so the gateway must reject those itself. Clients that are not browsers send
no `Origin`, or the gateway's own, and are not affected.
"""

import re
from collections.abc import Sequence

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.common import api_keys
from omnistage_runtime.gateway.http import media_types

# This is the longest that Chromium caches the result of a preflight.
_PREFLIGHT_CACHE_SECONDS = 7200
_DEFAULT_PORT = re.compile(r"^(http://.*):80$|^(https://.*):443$")
# The content types that a page can post to another origin with no preflight.
_SIMPLE_TYPES = frozenset({"", media_types.URLENCODED, media_types.MULTIPART, "text/plain"})


class CorsPolicy:
    """An allow-list of origins.

    `check` rejects requests from other origins, and `wrap` lets pages from the listed origins read responses.
    """

    def __init__(self, origins: Sequence[str]) -> None:
        self._pattern = "|".join(_origin_pattern(origin) for origin in origins)

    def wrap(self, app: ASGIApp) -> ASGIApp:
        """Return `app` with CORS headers on its responses, and with allowed preflights answered for it."""
        if not self._pattern:
            return app
        with_headers = CORSMiddleware(
            app,
            allow_origin_regex=self._pattern,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["*"],
            max_age=_PREFLIGHT_CACHE_SECONDS,
        )

        async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
            origin = Headers(scope=scope).get("origin")
            is_unlisted = origin is not None and not self._allows(origin)
            handler = app if is_unlisted else with_headers
            await handler(scope, receive, send)

        return dispatch

    def check(self, scope: Scope) -> None:
        """Raise RequestError for a preflight, a WebSocket or a form from a page that is not allowed."""
        headers = Headers(scope=scope)
        origin = headers.get("origin")
        if origin is None or self._allows(origin) or _is_same_origin(origin, headers):
            return
        if scope["type"] == "websocket" or _is_preflight(scope, headers) or _is_simple_post(scope, headers):
            message = f"The origin {origin!r} is not in spec.gateway.corsOrigins."
            raise RequestError(message, 403, code="origin_not_allowed")

    def _allows(self, origin: str) -> bool:
        return bool(self._pattern and re.fullmatch(self._pattern, origin))


def _origin_pattern(entry: str) -> str:
    if entry == "*":
        return ".+"
    # Browsers omit a scheme's default port.
    origin = _DEFAULT_PORT.sub(r"\1\2", entry)
    return re.escape(origin).replace(r"\*", r"[-.\w]+")


def _is_same_origin(origin: str, headers: Headers) -> bool:
    """Return whether the page came from the address that it calls, which may be a reverse proxy's."""
    if site := headers.get("sec-fetch-site"):
        return site in ("same-origin", "none")
    # Browsers send Sec-Fetch-Site only to https and localhost, and not all send it for a WebSocket. So the
    # origin is compared with the Host header.
    authority = origin.lower().partition("://")[2]
    # NGINX's `$host` has no port.
    names = {authority, re.sub(r":\d+$", "", authority)}
    hosts = [headers.get("host", ""), *headers.get("x-forwarded-host", "").split(",")]
    return any(host.strip().lower() in names for host in hosts if host)


def _is_preflight(scope: Scope, headers: Headers) -> bool:
    return scope["method"] == "OPTIONS" and "access-control-request-method" in headers


def _is_simple_post(scope: Scope, headers: Headers) -> bool:
    """Return whether this is a POST that needs no preflight.

    Any other POST is not checked here. Its preflight must have been allowed, by a reverse proxy that
    handles CORS.
    """
    media_type = media_types.from_headers(headers)
    has_key = any(name in headers for name in api_keys.HEADERS)
    return scope["method"] == "POST" and media_type in _SIMPLE_TYPES and not has_key
