"""Remembers the end of a process's output, and the error behind its death.

vLLM's engines are processes of their own, and say why they failed only in the log. Their parents then fail
too, in words that say nothing. So the cause is the first error of the last burst.
"""

import collections
import re
import sys
import time
from collections.abc import Callable

from omnistage_runtime.process import redaction

_LINES = 40
_LINE_BYTES = 2000
# The most of an unfinished line that is held back.
_HELD_BYTES = 8 << 10
_GAP_SECONDS = 5
# A stream of bad requests is no burst.
_BURST_SECONDS = 20
_STALE_SECONDS = 60

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# An exception's own line: its name follows the log's prefix, where a line of source would be indented.
_ERROR = re.compile(r"(?:^|(?<=\S) )(?:[a-z_][\w.]*\.)?((?:[A-Z]\w*)?(?:Error|Exception)(?:: .{1,600}|$))")
_HARMLESS = re.compile(r"\b(?:DEBUG|INFO|WARNING)\b|Warning: |  (?:except|raise) ")
_ECHO = re.compile(r"root cause|EngineDeadError")


def to_stdout(block: bytes) -> None:
    sys.stdout.buffer.write(block)
    sys.stdout.buffer.flush()


class OutputLog:
    def __init__(self, sink: Callable[[bytes], object], clock: Callable[[], float] = time.monotonic) -> None:
        self.lines: collections.deque[str] = collections.deque(maxlen=_LINES)
        self._sink, self._clock = sink, clock
        self._held = self._unfinished = b""
        self._error = ""
        self._burst_at = self._error_at = -float("inf")

    @property
    def root_error(self) -> str:
        return self._error if self._clock() - self._error_at < _STALE_SECONDS else ""

    def write(self, block: bytes) -> None:
        """Only whole lines are passed on, since a block may end in the middle of a secret."""
        block = self._held + block
        end = max(block.rfind(b"\n"), block.rfind(b"\r")) + 1
        whole, self._held = redaction.redact(block[:end]), block[end:]
        if len(self._held) > 2 * _HELD_BYTES:
            long = redaction.redact(self._held)
            whole, self._held = whole + long[:-_HELD_BYTES], long[-_HELD_BYTES:]
        if whole:
            self._pass_on(whole)

    def finish(self) -> None:
        if self._held:
            self.write(b"\n")

    def _pass_on(self, block: bytes) -> None:
        self._sink(block)
        *lines, rest = (self._unfinished + block).split(b"\n")
        self._unfinished = rest[-_LINE_BYTES:]
        for line in lines:
            # A progress bar redraws its line after a carriage return.
            shown = line.rstrip().rpartition(b"\r")[2][:_LINE_BYTES]
            self._note(_COLOUR.sub("", shown.decode(errors="replace")))

    def _note(self, line: str) -> None:
        if line:
            self.lines.append(line)
        error = _ERROR.search(line)
        if error and not _HARMLESS.search(line, 0, error.start(1)) and not _ECHO.search(line):
            now = self._clock()
            if now - self._error_at > _GAP_SECONDS or now - self._burst_at > _BURST_SECONDS:
                self._error, self._burst_at = error[1], now
            self._error_at = now
