"""Writes the container's termination message, which Kubernetes copies into the pod's status."""

import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path

from omnistage_api import wiring
from omnistage_runtime.process import redaction

LOG = Path("/dev/termination-log")

# The kubelet keeps the last 4096 bytes, which would cut off the cause.
_BYTES = 4096
_LINE_CHARACTERS = 300


def write(path: Path, cause: str, last_lines: Sequence[str] = ()) -> None:
    """Print the cause, and write it to `path`, followed by as many of the log's last lines as fit."""
    cause = redaction.redact_text(cause)
    print(cause, file=sys.stderr, flush=True)
    first = " ".join(cause.splitlines()).encode()[: _BYTES // 2].decode(errors="ignore")
    lines = [redaction.redact_text(line)[:_LINE_CHARACTERS] for line in last_lines]
    while len(_message(first, lines)) > _BYTES:
        del lines[0]
    if path.exists():
        with contextlib.suppress(OSError):
            path.write_bytes(_message(first, lines))


def _message(cause: str, lines: Sequence[str]) -> bytes:
    if not lines:
        return cause.encode()
    return (cause + wiring.LOG_MARK + "\n".join(lines)).encode()
