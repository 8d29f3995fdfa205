"""The API keys that a gateway accepts, read from a file that may change at any time, as a Secret does.

No key, whether it is valid or not, is ever written to a log or an error.
"""

import hashlib
import hmac
import json
import logging
import re
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from omnistage_runtime.errors import RequestError, StartError

logger = logging.getLogger(__name__)

HEADERS = ("authorization", "x-api-key")
"""The headers that may hold a key. OpenAI's clients use the first, and Anthropic's the second."""
PROTOCOL_PREFIX = "openai-insecure-api-key."
"""A browser cannot set headers on a WebSocket, so OpenAI's clients send the key as a subprotocol."""
REREAD_SECONDS = 1

_KEY = re.compile(r"[!-~]+")


class ApiKeys:
    """The keys in a file with one key on each line. The file is read again while requests arrive."""

    def __init__(self, path: Path, clock: Callable[[], float] = time.monotonic) -> None:
        """Load the keys. Raise StartError if there are none, so that a rollout keeps the old gateway."""
        self._path = path
        self._clock = clock
        self._content: bytes | None = None
        self._digests: list[bytes] = []
        self._read_at = clock()
        self._problem = self._read()
        if self._problem:
            raise StartError(self._problem)

    def check(self, headers: Mapping[str, str]) -> None:
        """Raise RequestError unless the request has one of the keys."""
        if self._clock() - self._read_at >= REREAD_SECONDS:
            self._refresh()
        if self._problem:
            message = "The gateway cannot load its API keys, so it rejects every request. Its log says why."
            raise RequestError(message, 503, code="keys_unavailable")
        offered = [_digest(key) for key in _offered_keys(headers) if key]
        if not offered:
            message = "An API key is needed. Send it in a header: Authorization: Bearer KEY."
            raise RequestError(message, 401, code="missing_api_key")
        # All digests have the same length, and `sum` compares them all, so the timing reveals nothing.
        if not sum(hmac.compare_digest(given, known) for given in offered for known in self._digests):
            raise RequestError("The API key is not valid.", 401, code="invalid_api_key")

    def _refresh(self) -> None:
        problem = self._read()
        if problem:
            # Read again. When the kubelet updates a Secret, it switches a symlink and then removes the old
            # directory, so a read at that moment may fail.
            problem = self._read()
        if problem and problem != self._problem:
            logger.error("%s Every request is rejected until that is fixed.", problem)
        self._problem = problem
        self._read_at = self._clock()

    def _read(self) -> str:
        """Load the keys. Return what is wrong with the file, or an empty string."""
        try:
            content = self._path.read_bytes()
        except OSError as error:
            return f"The API keys in {self._path} cannot be read: {error.strerror}."
        if content != self._content:
            self._digests = [_digest(key) for key in self._parse(content)]
            self._content = content
            logger.info("API keys in %s: %d", self._path, len(self._digests))
        return "" if self._digests else f"There is no API key in {self._path}; write one on each line."

    def _parse(self, content: bytes) -> Iterator[str]:
        """Yield the keys. An invalid line is skipped, so that one typing error does not block all clients."""
        text = content.decode(json.detect_encoding(content), errors="replace")
        for number, line in enumerate(map(str.strip, text.splitlines()), 1):
            if not line or line.startswith("#"):
                continue
            if _KEY.fullmatch(line):
                yield line
            else:
                rule = "a key must be printable ASCII with no spaces"
                logger.warning("Line %d of %s is ignored: %s.", number, self._path, rule)


def _offered_keys(headers: Mapping[str, str]) -> Iterator[str]:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        yield token.strip()
    yield headers.get("x-api-key", "")
    _, _, after_prefix = headers.get("sec-websocket-protocol", "").partition(PROTOCOL_PREFIX)
    yield after_prefix.partition(",")[0].strip()


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="backslashreplace")).digest()
