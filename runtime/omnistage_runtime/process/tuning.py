"""Garbage collector and file descriptor settings for a process that serves many streams."""

import gc
import resource


def freeze_gc() -> None:
    """Exclude what is loaded from later collections, which would pause every stream while they scan it."""
    gc.collect()
    gc.freeze()


def raise_fd_limit() -> None:
    """Raise the limit on open files as far as allowed. It is often 1,024, and a proxied stream takes two."""
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
