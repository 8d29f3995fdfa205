"""Resumes a stream on another replica, which neither receives nor decodes the earlier utterances.

Each output chunk has a mark. The mark holds the offset of the chunk's utterance in the input, the number of
that utterance's frames that are decoded, and a fingerprint of those frames.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from omnistage_runtime import resuming
from omnistage_runtime.chunks import Chunk, Mark
from omnistage_runtime.engines.code2wav import fragments
from omnistage_runtime.engines.code2wav.codec import Layout
from omnistage_runtime.engines.code2wav.utterances import InputOffset, Utterance

# The difference that is allowed for each code. Other hardware rounds floating-point codes by far less.
_TOLERANCE = 1e-4


def mark(utterance: Utterance) -> Mark:
    """Return the mark of the audio that has just been decoded from this utterance."""
    if utterance.is_fully_decoded:
        return Mark({"skip": utterance.next_offset.skip}, utterance.next_offset.after)
    state = {
        "skip": utterance.offset.skip,
        "frames": utterance.decoded,
        "fingerprint": [utterance.fingerprint.real, utterance.fingerprint.imag],
        "seed": utterance.seed,
    }
    return Mark(state, utterance.offset.after)


class LocatedFragment(NamedTuple):
    """A fragment, with the offsets of its utterance and of the input that follows the fragment."""

    fragment: fragments.Fragment
    offset: InputOffset
    next_offset: InputOffset


class InputTracker:
    """Tracks the offset in one stream's input, and skips what an earlier attempt has decoded."""

    def __init__(self, stage: str, layout: Layout, resume_from: Mark | None) -> None:
        self._stage = stage
        self._layout = layout
        state = (resume_from and resume_from.state) or {}
        self._offset = InputOffset(resume_from.after if resume_from else None, 0)
        self._utterances_to_skip: int = state.get("skip", 0)
        # The mark's state if the earlier attempt stopped inside an utterance. It becomes None once that
        # utterance's frames have arrived again and match the fingerprint.
        self._interrupted = state if "frames" in state else None

    def split(self, chunk: Chunk) -> Iterator[LocatedFragment]:
        """Yield the chunk's fragments, except those of utterances that an earlier attempt has finished."""
        chunk_fragments = fragments.split(chunk, self._layout)
        for fragment in chunk_fragments:
            offset = self._offset
            if fragment.ends_utterance:
                if fragment is chunk_fragments[-1] and chunk.mark:
                    self._offset = InputOffset(chunk.mark, 0)
                else:
                    self._offset = offset._replace(skip=offset.skip + 1)
            if not self._utterances_to_skip:
                yield LocatedFragment(fragment, offset, self._offset)
            elif fragment.ends_utterance:
                self._utterances_to_skip -= 1

    def end(self) -> LocatedFragment:
        """Return an empty fragment for the end of the input, which ends any utterance that is still open."""
        if self._utterances_to_skip > 1 or self._interrupted:
            raise resuming.MismatchError(self._stage)
        empty = fragments.Fragment(fragments.blank(0, self._layout), ends_utterance=True)
        return LocatedFragment(empty, self._offset, self._offset._replace(skip=self._offset.skip + 1))

    def skip_decoded_frames(self, utterance: Utterance) -> int:
        """Advance past the frames that an earlier attempt has decoded, and return their number."""
        state = self._interrupted
        if not state:
            return 0
        count: int = min(state["frames"], utterance.frames) - utterance.decoded
        utterance.advance(count)
        if utterance.decoded == state["frames"]:
            tolerance = _TOLERANCE * math.sqrt(utterance.decoded * self._layout.frame_codes)
            if abs(utterance.fingerprint - complex(*state["fingerprint"])) > tolerance:
                raise resuming.MismatchError(self._stage)
            utterance.seed = state["seed"]
            self._interrupted = None
        elif utterance.ended:
            raise resuming.MismatchError(self._stage)
        return count
