"""The exit codes, and the error that carries one."""

FAILED = 1
INVALID = 2
DOES_NOT_FIT = 3
INTERRUPTED = 130


class CommandError(Exception):
    """A failure that the user can act on. Its message is printed with no traceback."""

    def __init__(self, message: str, status: int = FAILED) -> None:
        super().__init__(message)
        self.status = status
