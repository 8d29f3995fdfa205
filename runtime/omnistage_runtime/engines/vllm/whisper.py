"""Whisper's own tokens: those that open a transcript, and the times that it writes between its words."""

import statistics
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from omnistage_api import Json

_SECONDS_PER_TICK = 0.02
_FRAMES_PER_SECOND = 100
_TICKS = 1501
# Whisper writes a time when all times together are likelier than any word. vLLM lacks that rule, and may then
# give a whole window one segment. A time's chance is spread over a dozen ticks, so this bias stands in.
_TIME_BIAS = 2.5


class ScoredToken(NamedTuple):
    token: int
    logprob: float


class WhisperVocabulary:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        marks = ["<|endoftext|>", "<|startofprev|>", "<|notimestamps|>"]
        self._end, self._previous, self.untimed = tokenizer.convert_tokens_to_ids(marks)
        # Its name differs between releases, and its place does not.
        self.no_speech = self.untimed - 1
        self.time_zero = self.untimed + 1
        # Every second tick, since vLLM takes at most 1,024 biases.
        self.time_bias = dict.fromkeys(range(self.time_zero, self.time_zero + _TICKS, 2), _TIME_BIAS)

    def hint(self, text: str) -> list[int]:
        """What goes before the prompt. vLLM 0.30 misnames the token that opens it, which gives garbage."""
        plain = " " + text.strip().replace("<|", "< |")
        return (
            [self._previous, *self._tokenizer.encode(plain, add_special_tokens=False)] if text.strip() else []
        )

    def segments(self, steps: Sequence[ScoredToken], offset: float, seconds: float) -> list[Json]:
        """Those of the `seconds` that begin at `offset`. They are in order, whatever the model wrote."""
        found, start = [], 0.0
        words: list[ScoredToken] = []
        for step in steps:
            if step.token < self._end:
                words.append(step)
            elif step.token >= self.time_zero:
                time = max(start, min(seconds, (step.token - self.time_zero) * _SECONDS_PER_TICK))
                if words:
                    found.append(self._segment(words, offset, start, time))
                start, words = time, []
        return [*found, self._segment(words, offset, start, seconds)] if words else found

    def breaks_off(self, steps: Sequence[ScoredToken]) -> bool:
        """Whether it opened a segment and stopped, as it does for one that goes on past its window."""
        last = [step.token for step in steps if step.token != self._end][-2:]
        return len(last) == 2 and min(last) >= self.time_zero

    def _segment(self, words: Sequence[ScoredToken], offset: float, start: float, end: float) -> Json:
        tokens = [word.token for word in words]
        text = self._tokenizer.decode(tokens)
        return {
            "seek": round(offset * _FRAMES_PER_SECOND),
            "start": round(offset + start, 3),
            "end": round(offset + end, 3),
            "text": text,
            "tokens": tokens,
            "avg_logprob": statistics.fmean(word.logprob for word in words),
            "compression_ratio": len(text.encode()) / len(zlib.compress(text.encode())),
        }
