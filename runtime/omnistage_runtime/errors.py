"""Failures that end one request, and failures that stop a stage from starting."""


class RequestError(Exception):
    """An error that ends one request. It reaches the client unchanged, with this HTTP status."""

    def __init__(
        self,
        message: str,
        status: int = 400,
        param: str | None = None,
        code: str | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.param = param
        self.code = code
        self.retry_after = retry_after


class UnavailableError(RequestError):
    """A stage is missing or has disconnected, so the same request may succeed on another replica."""

    def __init__(self, message: str) -> None:
        super().__init__(message, 503, code="stage_unavailable")


class BusyError(RequestError):
    """This replica cannot take one more request without harming its running requests.

    Another replica may have capacity.
    """

    def __init__(self, message: str, retry_after: float) -> None:
        super().__init__(message, 429, code="overloaded", retry_after=retry_after)


class StartError(Exception):
    """A configuration error, worded for the person who can fix it. It is shown without a traceback."""


class ModelUnavailableError(StartError):
    """The model is not on the hub, in the cache or in the volume, or access to it is denied."""


def first_error(error: BaseException) -> BaseException:
    """Return the error itself, or the first error of an exception group, which usually caused the others."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
