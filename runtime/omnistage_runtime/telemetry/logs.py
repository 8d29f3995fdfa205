"""The log format, which adds the request's id to each record and prevents log injection.

Errors quote text that users and models wrote, which must not look like a separate log record. So every line
of a record after the first starts with a bar, and characters that could move a terminal's cursor are escaped.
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
"""The logger that writes one line, at INFO, for each request that ends in this process."""


class EscapingFormatter(logging.Formatter):
    """Escapes control characters, and starts each continuation line with a bar."""

    def format(self, record: logging.LogRecord) -> str:
        text = _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], super().format(record))
        return text.replace("\n", "\n| ")


class _Record(logging.LogRecord):
    """A record with the request's id in its message. vLLM's own handler and format then show the id too."""

    request = ""

    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self.request = current_request.get_open_id()

    def getMessage(self) -> str:  # noqa: N802
        message = super().getMessage()
        return message if self.request in message else f"[{self.request}] {message}"


def configure(format: str) -> None:
    """Log to stderr in this format, with the current request's id in each message."""
    handler = logging.StreamHandler()
    handler.setFormatter(EscapingFormatter(format))
    logging.basicConfig(handlers=[handler])
    logging.setLogRecordFactory(_Record)


@contextlib.contextmanager
def request_log_file(file: Path) -> Iterator[None]:
    """Send the request log to a file while the block runs, to keep it off the user's console."""
    with contextlib.closing(logging.FileHandler(file, "w")) as handler:
        handler.setFormatter(EscapingFormatter("%(levelname)s gateway: %(message)s"))
        level = request_logger.level
        request_logger.propagate = False
        request_logger.setLevel(logging.INFO)
        request_logger.addHandler(handler)
        try:
            yield
        finally:
            request_logger.removeHandler(handler)
            request_logger.setLevel(level)
            request_logger.propagate = True
