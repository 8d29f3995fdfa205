"""Keeps PyTorch's rendezvous store on loopback.

A diffusion stage's ranks find each other through a TCPStore on `localhost`. Whatever its host is, the store
listens on every address and accepts any peer, unless it is given a socket that is already listening.
"""

import contextlib
import importlib
import socket
from typing import Any

_LOOPBACK = "127.0.0.1"


def install() -> None:
    # A plain import would give the function `torch.distributed.rendezvous`, which hides the module.
    rendezvous: Any = importlib.import_module("torch.distributed.rendezvous")
    create = rendezvous.TCPStore

    def create_on_loopback(*arguments: Any, **options: Any) -> Any:
        if options.get("host_name") in ("localhost", _LOOPBACK):
            options["host_name"] = _LOOPBACK
            if options.get("is_master"):
                # If the port is taken, leave it to torch, which either reuses this process's store on that
                # port, or fails too.
                with contextlib.suppress(OSError):
                    options["master_listen_fd"] = socket.create_server((_LOOPBACK, options["port"])).detach()
        return create(*arguments, **options)

    rendezvous.TCPStore = create_on_loopback
