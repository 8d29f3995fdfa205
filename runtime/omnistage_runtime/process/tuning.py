"""What a process that holds many streams asks of Python and of the kernel."""

import gc
import resource


def freeze_gc() -> None:
    """For when all that will be kept is loaded. A collection that walked it would stop every stream."""
    gc.collect()
    gc.freeze()


def raise_fd_limit() -> None:
    """A proxied stream takes two descriptors, and a process often starts with a limit of 1,024."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
