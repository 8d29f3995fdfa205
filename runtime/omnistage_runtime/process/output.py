"""Forwards a child process's output, and finds in it the error that caused the child's exit.

vLLM's engines are separate processes, and say why they failed only in the log. Their parents then fail too,
with messages that do not give the cause. So the cause is the first error of the last burst of errors.
"""

import collections
import re
import sys
import time
from collections.abc import Callable

from omnistage_runtime.process import redaction

_LINES = 40
_LINE_BYTES = 2000
# The number of bytes of a long unfinished line that are held back, because they may end inside a secret.
_BUFFER_BYTES = 8 << 10
# Errors that are less than this far apart belong to one burst.
_GAP_SECONDS = 5
# A burst lasts at most this long, so that a steady stream of bad requests does not count as one burst.
_BURST_SECONDS = 20
# An error that is older than this is not considered the cause of an exit.
_STALE_SECONDS = 60

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# Matches the last line of a traceback. There the exception's name directly follows the log's prefix, whereas
# a line of source code is indented.
_ERROR = re.compile(r"(?:^|(?<=\S) )(?:[a-z_][\w.]*\.)?((?:[A-Z]\w*)?(?:Error|Exception)(?:: .{1,600}|$))")
_HARMLESS = re.compile(r"\b(?:DEBUG|INFO|WARNING)\b|Warning: |  (?:except|raise) ")
_SECONDARY_ERROR = re.compile(r"root cause|EngineDeadError")


def to_stdout(block: bytes) -> None:
    sys.stdout.buffer.write(block)
    sys.stdout.buffer.flush()


class OutputLog:
    """Redacts a process's output and writes it to `sink`. It keeps the last lines, and the root error."""

    def __init__(self, sink: Callable[[bytes], object], clock: Callable[[], float] = time.monotonic) -> None:
        self.lines: collections.deque[str] = collections.deque(maxlen=_LINES)
        self._sink = sink
        self._clock = clock
        # Output that has not been forwarded yet.
        self._buffered = b""
        # The start of a line that has been forwarded, and is not yet in `lines`.
        self._unfinished = b""
        self._error = ""
        self._burst_at = self._error_at = -float("inf")

    @property
    def root_error(self) -> str:
        """The first error of the last burst, or "" if there has been no error lately."""
        return self._error if self._clock() - self._error_at < _STALE_SECONDS else ""

    def write(self, block: bytes) -> None:
        """Take a block of output. Only whole lines are forwarded, since a block may end inside a secret."""
        block = self._buffered + block
        end = max(block.rfind(b"\n"), block.rfind(b"\r")) + 1
        whole = redaction.redact(block[:end])
        self._buffered = block[end:]
        if len(self._buffered) > 2 * _BUFFER_BYTES:
            redacted = redaction.redact(self._buffered)
            whole += redacted[:-_BUFFER_BYTES]
            self._buffered = redacted[-_BUFFER_BYTES:]
        if whole:
            self._forward(whole)

    def finish(self) -> None:
        """Forward the last line, if it has no line break."""
        if self._buffered:
            self.write(b"\n")

    def _forward(self, block: bytes) -> None:
        self._sink(block)
        *lines, rest = (self._unfinished + block).split(b"\n")
        self._unfinished = rest[-_LINE_BYTES:]
        for line in lines:
            # A progress bar redraws its line after a carriage return.
            shown = line.rstrip().rpartition(b"\r")[2][:_LINE_BYTES]
            self._record_line(_COLOUR.sub("", shown.decode(errors="replace")))

    def _record_line(self, line: str) -> None:
        if line:
            self.lines.append(line)
        error = _ERROR.search(line)
        if error and not _HARMLESS.search(line, 0, error.start(1)) and not _SECONDARY_ERROR.search(line):
            now = self._clock()
            if now - self._error_at > _GAP_SECONDS or now - self._burst_at > _BURST_SECONDS:
                self._error = error[1]
                self._burst_at = now
            self._error_at = now
