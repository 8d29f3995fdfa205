"""Turns on ZeroMQ's CURVE security for every TCP socket of a cell's processes.

vLLM-Omni's sockets accept any peer, and some carry pickles. A CURVE client must know the server's public key
to finish the handshake, and that key never crosses the wire. So a key pair that only the cell's processes
know authenticates both ends, with no ZAP handler, and also encrypts the messages.
"""

import functools
import os
import secrets
from collections.abc import Callable
from typing import Any

KEY_VARIABLE = "OMNISTAGE_ZMQ_KEY"

_KEY_BYTES = 32


def new_key() -> str:
    """Return a random value for KEY_VARIABLE.

    It is not derived from the pipeline token, so a cell's pods keep the same key when the token is replaced.
    """
    return secrets.token_hex(_KEY_BYTES)


def authenticate_tcp_sockets() -> None:
    """Patch pyzmq, so that a socket that binds is a CURVE server, and one that connects is its client."""
    # Imported here, since the launcher needs only the key.
    import zmq
    from zmq.utils import z85

    if not zmq.has("curve"):
        raise RuntimeError(
            "The image's pyzmq lacks CURVE, so the cell's ports would be open. Use its PyPI wheel."
        )
    secret_key = z85.encode(bytes.fromhex(os.environ[KEY_VARIABLE]))
    public_key = zmq.curve_public(secret_key)
    as_server = {zmq.CURVE_SECRETKEY: secret_key, zmq.CURVE_SERVER: 1}
    as_client = {
        zmq.CURVE_SECRETKEY: secret_key,
        zmq.CURVE_PUBLICKEY: public_key,
        zmq.CURVE_SERVERKEY: public_key,
    }
    for method, options in (("bind", as_server), ("connect", as_client)):
        setattr(zmq.Socket, method, _with_options(getattr(zmq.Socket, method), options))


def _with_options(attach: Callable[[Any, str], Any], options: dict[Any, Any]) -> Callable[[Any, str], Any]:
    @functools.wraps(attach)
    def set_and_attach(socket: Any, addr: str | bytes) -> Any:
        if os.fsdecode(addr).startswith("tcp://"):
            for option, value in options.items():
                socket.setsockopt(option, value)
        return attach(socket, os.fsdecode(addr))

    return set_and_attach
