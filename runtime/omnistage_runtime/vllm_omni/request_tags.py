"""Carries a request's id and trace to every stage, inside the id that upstream gives the engines.

Upstream takes X-Request-Id only for chat and completions, and drops trace headers before they reach a stage.
Its own id is the one thing that every kind of engine is told, and that its own log lines quote.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple, Self

WARM_UP = "warm-up"
"""The id of the launcher's own request. A gateway's ids are hexadecimal, so no client's request has it."""

_REQUEST = r"[\w-]{1,64}"
_TRACEPARENT = r"00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}"
# Upstream appends to an id, for the companions of a guided request. It also makes keys of it, and
# Yuanrong's store takes few signs in those: a plus, but no dot or tilde.
_TAG = re.compile(rf"\+({_REQUEST})?\+({_TRACEPARENT})?\+", re.ASCII)
_KEPT_CHARACTERS = 64


class RequestTag(NamedTuple):
    """A request's id and trace context."""

    request: str = ""
    traceparent: str = ""

    @classmethod
    def of(cls, headers: Mapping[str, str]) -> Self:
        def valid(name: str, pattern: str) -> str:
            return value if re.fullmatch(pattern, value := headers.get(name, ""), re.ASCII) else ""

        # The first is the gateway's. A call straight to a head has at most the second.
        request = valid("x-omnistage-request-id", _REQUEST) or valid("x-request-id", _REQUEST)
        return cls(request, valid("traceparent", _TRACEPARENT))

    @classmethod
    def within(cls, engine_id: str) -> Self:
        return cls(*found.groups("")) if (found := _TAG.search(engine_id)) else cls()

    def on(self, engine_id: str) -> str:
        """The id names files in /dev/shm, and a client may have chosen its beginning. Its end is random."""
        safe = re.sub(r"[^\w-]", "-", engine_id[-_KEPT_CHARACTERS:], flags=re.ASCII)
        # Upstream's runners take an id that begins with _warmup_ for one of their own.
        return f"{safe.lstrip('_')}+{self.request}+{self.traceparent}+"
