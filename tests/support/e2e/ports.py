"""Runs inside a test's pod, with only the standard library, and prints JSON.

`listening` lists this pod's TCP ports that are not on loopback. `ask HOST PORT...` says what each of another
pod's ports gives a caller with no key: ZeroMQ's security mechanism, or the HTTP paths that it serves.
"""

import contextlib
import http.client
import json
import socket
import sys
from pathlib import Path

READS = """/ /health /live /ready /metrics /metrics/cells /load /version /docs /openapi.json /v1/models
    /v1/audio/voices /v1/videos /omnistage/outputs /v1/realtime /v1/audio/speech/stream"""
WRITES = "/v1/images/generations /v1/audio/speech /v1/chat/completions /tokenize /invocations /v1/omni/wakeup"
UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "A" * 22 + "==",
}
LISTEN = "0A"
# As /proc writes 127.0.0.1 and ::1.
LOOPBACK = ("0100007F", "0" * 24 + "01000000")
# The start of ZMTP 3.0's greeting. The peer's own has its mechanism in bytes 12 to 32.
ZMTP = b"\xff" + bytes(8) + b"\x7f\x03\x00"


def listening():
    tables = [table for table in map(Path, ("/proc/net/tcp", "/proc/net/tcp6")) if table.exists()]
    rows = [line.split() for table in tables for line in table.read_text().splitlines()]
    addresses = [row[1].split(":") for row in rows if row[3] == LISTEN]
    return sorted({int(port, 16) for host, port in addresses if not host.endswith(LOOPBACK)})


def mechanism(host, port):
    with contextlib.suppress(OSError), socket.create_connection((host, port), 2) as connection:
        connection.sendall(ZMTP)
        greeting = connection.makefile("rb").read(32)
        if greeting.startswith(b"\xff"):
            return greeting[12:].rstrip(b"\0").decode()
    return None


def is_served(host, port, method, path):
    """A 400 counts, since only a handler would find fault with the request."""
    headers = UPGRADE if path in ("/v1/realtime", "/v1/audio/speech/stream") else {}
    with contextlib.closing(http.client.HTTPConnection(host, port, timeout=30)) as connection:
        try:
            connection.request(method, path, headers=headers)
            return connection.getresponse().status not in (401, 404, 405, 503)
        except ConnectionError:
            return False


def ask(host, port):
    requests = [("GET", path) for path in READS.split()] + [("POST", path) for path in WRITES.split()]
    return mechanism(host, port) or [path for method, path in requests if is_served(host, port, method, path)]


if __name__ == "__main__":
    if sys.argv[1] == "listening":
        print(json.dumps(listening()))
    else:
        print(json.dumps([ask(sys.argv[2], int(port)) for port in sys.argv[3:]]))
