"""The API keys that a gateway accepts: a file that may change at any time, as a mounted Secret does.

No key, whether accepted or offered, is ever put in a log or an error.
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
"""OpenAI's clients use the first, and Anthropic's the second."""
PROTOCOL_PREFIX = "openai-insecure-api-key."
"""A browser can give a WebSocket no header, so OpenAI's clients offer the key as a subprotocol."""
REREAD_SECONDS = 1

_KEY = re.compile(r"[!-~]+")


class ApiKeys:
    def __init__(self, path: Path, clock: Callable[[], float] = time.monotonic) -> None:
        """Raises StartError, so that a rollout never replaces a gateway that serves by one that cannot."""
        self._path, self._clock = path, clock
        self._content: bytes | None = None
        self._digests: list[bytes] = []
        self._read_at, self._trouble = clock(), self._read()
        if self._trouble:
            raise StartError(self._trouble)

    def check(self, headers: Mapping[str, str]) -> None:
        """Raises RequestError, unless the request has one of the keys."""
        if self._clock() - self._read_at >= REREAD_SECONDS:
            self._refresh()
        if self._trouble:
            message = "The gateway has no API keys to check against, and admits no one; its log says why."
            raise RequestError(message, 503, code="keys_unavailable")
        if not (offered := [_digest(key) for key in _offered(headers) if key]):
            message = "An API key is needed. Send it in a header: Authorization: Bearer KEY."
            raise RequestError(message, 401, code="missing_api_key")
        # Digests have one length, and the sum goes through them all, so the time taken tells nothing.
        if not sum(hmac.compare_digest(given, known) for given in offered for known in self._digests):
            raise RequestError("The API key is not valid.", 401, code="invalid_api_key")

    def _refresh(self) -> None:
        # The kubelet removes a Secret's old folder just after it has moved the link, so one try may miss.
        before, self._trouble, self._read_at = self._trouble, self._read() and self._read(), self._clock()
        if self._trouble and self._trouble != before:
            logger.error("%s Every request is refused until that is mended.", self._trouble)

    def _read(self) -> str:
        """What is wrong with the file, if anything is."""
        try:
            content = self._path.read_bytes()
        except OSError as error:
            return f"The API keys in {self._path} cannot be read: {error.strerror}."
        if content != self._content:
            self._content, self._digests = content, [*map(_digest, self._keys(content))]
            logger.info("API keys in %s: %d", self._path, len(self._digests))
        return "" if self._digests else f"There is no API key in {self._path}; write one on each line."

    def _keys(self, content: bytes) -> Iterator[str]:
        """A line that is no key is passed over, lest one slip in a rotation lock every client out."""
        text = content.decode(json.detect_encoding(content), errors="replace")
        for number, line in enumerate(map(str.strip, text.splitlines()), 1):
            if not line or line.startswith("#"):
                continue
            if _KEY.fullmatch(line):
                yield line
            else:
                rule = "a key is printable ASCII with no blank in it"
                logger.warning("Line %d of %s is left out: %s.", number, self._path, rule)


def _offered(headers: Mapping[str, str]) -> Iterator[str]:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        yield token.strip()
    yield headers.get("x-api-key", "")
    yield headers.get("sec-websocket-protocol", "").partition(PROTOCOL_PREFIX)[2].partition(",")[0].strip()


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="backslashreplace")).digest()
