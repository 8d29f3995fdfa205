"""A log in which each record names its request, and no text can pass for a record of its own.

Errors quote what users and models wrote. So every line of a record but its first is marked, and characters
that could move a terminal's cursor are spelt out.
"""

import contextlib
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from omnistage_runtime import current_request

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029]")

request_logger = logging.getLogger("omnistage_runtime.requests")
"""Has one line, at INFO, for each request that ends in this process."""


class EscapingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        text = _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], super().format(record))
        return text.replace("\n", "\n| ")


class _Record(logging.LogRecord):
    """The id goes into the message itself, since vLLM has a handler and a format of its own."""

    request = ""

    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self.request = current_request.get_open_id()

    def getMessage(self) -> str:  # noqa: N802
        message = super().getMessage()
        return message if self.request in message else f"[{self.request}] {message}"


def configure(format: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(EscapingFormatter(format))
    logging.basicConfig(handlers=[handler])
    logging.setLogRecordFactory(_Record)


@contextlib.contextmanager
def request_log_file(file: Path) -> Iterator[None]:
    """For a gateway whose console is its user's."""
    with contextlib.closing(logging.FileHandler(file, "w")) as handler:
        handler.setFormatter(EscapingFormatter("%(levelname)s gateway: %(message)s"))
        level, request_logger.propagate = request_logger.level, False
        request_logger.setLevel(logging.INFO)
        request_logger.addHandler(handler)
        try:
            yield
        finally:
            request_logger.removeHandler(handler)
            request_logger.setLevel(level)
            request_logger.propagate = True
