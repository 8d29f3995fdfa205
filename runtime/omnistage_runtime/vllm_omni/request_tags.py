"""Carries a request's id and trace context to every stage, inside the request id that the engines get.

vLLM-Omni accepts X-Request-Id only for chat and completions, and drops trace headers before they reach a
stage. Its own request id is the only value that every kind of engine receives, and its log lines quote that
id.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple, Self

WARM_UP = "warm-up"
"""The id of the launcher's warm-up request.

A gateway's ids are hexadecimal, so no client's request has it.
"""

_REQUEST_ID = r"[\w-]{1,64}"
_TRACEPARENT = r"00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}"
# The tag is not anchored, because vLLM-Omni appends to an id for the companion requests of classifier-free
# guidance. vLLM-Omni also builds keys from the id, in which Yuanrong's store allows `+` but not `.` or `~`.
_TAG = re.compile(rf"\+({_REQUEST_ID})?\+({_TRACEPARENT})?\+", re.ASCII)
_KEPT_CHARACTERS = 64


class RequestTag(NamedTuple):
    """A request's id and trace context. Each is empty if the request has no valid one."""

    request_id: str = ""
    traceparent: str = ""

    @classmethod
    def from_headers(cls, headers: Mapping[str, str]) -> Self:
        def valid(name: str, pattern: str) -> str:
            value = headers.get(name, "")
            return value if re.fullmatch(pattern, value, re.ASCII) else ""

        # A gateway sends the first header. A direct call to a head has at most the second.
        request_id = valid("x-omnistage-request-id", _REQUEST_ID) or valid("x-request-id", _REQUEST_ID)
        return cls(request_id, valid("traceparent", _TRACEPARENT))

    @classmethod
    def from_engine_request_id(cls, engine_request_id: str) -> Self:
        match = _TAG.search(engine_request_id)
        return cls(*match.groups("")) if match else cls()

    def append_to(self, engine_request_id: str) -> str:
        """Return vLLM-Omni's request id with this tag appended, made safe as a file name in /dev/shm.

        A client may have chosen the start of the id, so only its end, which is random, is kept.
        """
        safe = re.sub(r"[^\w-]", "-", engine_request_id[-_KEPT_CHARACTERS:], flags=re.ASCII)
        # vLLM-Omni's model runners treat an id that begins with `_warmup_` as one of their own.
        return f"{safe.lstrip('_')}+{self.request_id}+{self.traceparent}+"
