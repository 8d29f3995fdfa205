"""Failures that end one request, and failures that stop a stage from starting."""


class RequestError(Exception):
    """Ends one request. It crosses links unchanged, and reaches the client with this HTTP status."""

    def __init__(
        self,
        message: str,
        status: int = 400,
        param: str | None = None,
        code: str | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.message, self.status, self.param, self.code = message, status, param, code
        self.retry_after = retry_after


class UnavailableError(RequestError):
    """A stage is missing or went away, so the same request may succeed on another replica."""

    def __init__(self, message: str) -> None:
        super().__init__(message, 503, code="stage_unavailable")


class BusyError(RequestError):
    """This replica cannot take one more request without harming those that it has. Another may."""

    def __init__(self, message: str, retry_after: float) -> None:
        super().__init__(message, 429, code="overloaded", retry_after=retry_after)


class StartError(Exception):
    """A mistake in the set-up, worded for the person who can mend it. It needs no traceback."""


class ModelUnavailableError(StartError):
    """The model is not on the hub, in the cache or in the volume, or may not be read."""


def first_error(error: BaseException) -> BaseException:
    """The error itself, or the first in a task group's. The others follow from that one."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
