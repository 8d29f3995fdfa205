"""The one error that the sandbox raises, so that a caller can show it without a traceback."""


class SandboxError(RuntimeError):
    """The sandbox could not start, or a command against it failed. The message names the cause."""
