"""The exit statuses, and the error that carries one."""

FAILED = 1
INVALID = 2
DOES_NOT_FIT = 3


class CommandError(Exception):
    """Something that the user can act on. It is printed with no traceback."""

    def __init__(self, message: str, status: int = FAILED) -> None:
        super().__init__(message)
        self.status = status
