"""Linux's anonymous files, which the kernel frees once no process has them open or mapped.

Builds of Python that target an old C library, such as conda-forge's, have neither `os.memfd_create` nor the
constants for seals. So this module directly calls the C library that the process runs with.
"""

import ctypes
import fcntl
import os

# From linux/memfd.h and linux/fcntl.h. They are the same on every architecture.
_MFD_CLOEXEC = 1
_MFD_ALLOW_SEALING = 2
_F_ADD_SEALS = 1033
_F_SEAL_SEAL = 1
_F_SEAL_SHRINK = 2

_LIBC = ctypes.CDLL(None, use_errno=True)


def create(name: str) -> int:
    """Return the descriptor of a new, empty file. The name is only a label in /proc."""
    descriptor: int = _LIBC.memfd_create(name.encode(), _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
    if descriptor < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return descriptor


def forbid_shrinking(descriptor: int) -> None:
    """Seal the file, so that no process can make it shorter."""
    fcntl.fcntl(descriptor, _F_ADD_SEALS, _F_SEAL_SHRINK | _F_SEAL_SEAL)
