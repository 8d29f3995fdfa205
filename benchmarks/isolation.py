"""Keeps a benchmark off the network. Some of the libraries that it compares listen on every interface."""

import fcntl
import os
import socket
import struct
import sys

_SIOCSIFFLAGS = 0x8914
_IFF_UP = 0x1
_ISOLATED_VARIABLE = "OMNISTAGE_BENCH_ISOLATED"


def enter() -> None:
    """Start this command again in a network namespace that has only loopback."""
    if _ISOLATED_VARIABLE not in os.environ:
        as_root = ["--map-root-user"] if os.geteuid() else []
        command = ["unshare", "--net", *as_root, sys.executable, *sys.orig_argv[1:]]
        os.execvpe(command[0], command, os.environ | {_ISOLATED_VARIABLE: "1", "HF_HUB_OFFLINE": "1"})
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
