"""The exit codes, and the error that carries one."""

import re

FAILED = 1
INVALID = 2
DOES_NOT_FIT = 3
INTERRUPTED = 130


class CommandError(Exception):
    """A failure that the user can act on. Its message is printed with no traceback."""

    def __init__(self, message: str, status: int = FAILED) -> None:
        super().__init__(message)
        self.status = status


def check_name(name: str | None, pattern: str, kind: str) -> None:
    """Raise a `CommandError` if a name was given, and an object of that kind cannot have it."""
    if name is not None and not re.fullmatch(pattern, name):
        raise CommandError(f"{name!r} cannot be the name of {kind}.", INVALID)
