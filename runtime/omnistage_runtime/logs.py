"""A log in which no text can pass for a record of its own.

Errors quote what users and models wrote. So every line of a record but its first is marked, and characters
that could move a terminal's cursor are spelt out.
"""

import logging
import re

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029]")


class Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        text = _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], super().format(record))
        return text.replace("\n", "\n| ")


def configure(format: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(format))
    logging.basicConfig(handlers=[handler])
