"""Whisper's special tokens: those of its prompt, and the timestamps that it writes between words."""

import statistics
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from omnistage_api import Json

_SECONDS_PER_TIMESTAMP = 0.02
_FRAMES_PER_SECOND = 100
_TIMESTAMP_TOKENS = 1501
# Whisper's own decoder writes a timestamp when all timestamps together are likelier than any text token. vLLM
# lacks that rule, and may give a whole window one segment. The probability of a timestamp is spread over
# about a dozen tokens, so this bias approximates the rule.
_TIMESTAMP_BIAS = 2.5


class ScoredToken(NamedTuple):
    """A generated token with its log-probability."""

    token: int
    logprob: float


class WhisperVocabulary:
    """The ids of Whisper's special tokens, and the parsing of output that contains them."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        names = ["<|endoftext|>", "<|startofprev|>", "<|notimestamps|>"]
        self._end_of_text, self._start_of_hint, self.no_timestamps = tokenizer.convert_tokens_to_ids(names)
        # This token's name differs between Whisper's releases, and its position does not.
        self.no_speech = self.no_timestamps - 1
        self.first_timestamp = self.no_timestamps + 1
        # Only every second timestamp is biased, because vLLM takes at most 1,024 biases.
        biased = range(self.first_timestamp, self.first_timestamp + _TIMESTAMP_TOKENS, 2)
        self.timestamp_bias = dict.fromkeys(biased, _TIMESTAMP_BIAS)

    def hint_tokens(self, text: str) -> list[int]:
        """Return the tokens that put a hint (the request's `prompt` text) before Whisper's own prompt.

        They are built here, because vLLM 0.30 uses a wrong name for the first token.
        """
        if not text.strip():
            return []
        escaped = " " + text.strip().replace("<|", "< |")
        return [self._start_of_hint, *self._tokenizer.encode(escaped, add_special_tokens=False)]

    def segments(self, tokens: Sequence[ScoredToken], offset: float, seconds: float) -> list[Json]:
        """Return the segments of a window that begins at `offset`. Their times never go backwards."""
        segments = []
        start = 0.0
        words: list[ScoredToken] = []
        for scored in tokens:
            if scored.token < self._end_of_text:
                words.append(scored)
            elif scored.token >= self.first_timestamp:
                written = (scored.token - self.first_timestamp) * _SECONDS_PER_TIMESTAMP
                time = max(start, min(seconds, written))
                if words:
                    segments.append(self._segment(words, offset, start, time))
                start = time
                words = []
        if words:
            segments.append(self._segment(words, offset, start, seconds))
        return segments

    def ends_with_open_segment(self, tokens: Sequence[ScoredToken]) -> bool:
        """Return whether the output ends just after the start of a segment.

        The model stops there if the segment continues past the end of the window.
        """
        last = [scored.token for scored in tokens if scored.token != self._end_of_text][-2:]
        return len(last) == 2 and min(last) >= self.first_timestamp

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
