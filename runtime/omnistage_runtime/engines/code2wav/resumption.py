"""Where in its input each utterance begins, so that a resumed stream need not be sent or decode the earlier.

A mark names that place, how many of the utterance's frames have been heard, and their fingerprint.
"""

import math
from collections.abc import Iterator

from omnistage_runtime import resuming
from omnistage_runtime.chunks import Chunk, Mark
from omnistage_runtime.engines.code2wav import fragments
from omnistage_runtime.engines.code2wav.codec import Layout
from omnistage_runtime.engines.code2wav.utterances import InputOffset, Utterance

# For each code. Other hardware rounds real codes differently, though by far less.
_TOLERANCE = 1e-4


def mark(utterance: Utterance) -> Mark:
    """For the sound that has just been decoded."""
    if utterance.ended and utterance.decoded == utterance.frames:
        return Mark({"skip": utterance.next.skip}, utterance.next.after)
    fingerprint = [utterance.fingerprint.real, utterance.fingerprint.imag]
    heard = {"frames": utterance.decoded, "fingerprint": fingerprint, "seed": utterance.seed}
    return Mark({"skip": utterance.place.skip} | heard, utterance.place.after)


class InputTracker:
    def __init__(self, stage: str, layout: Layout, reached: Mark | None) -> None:
        self._stage, self._layout = stage, layout
        state = (reached and reached.state) or {}
        self._place = InputOffset(reached.after if reached else None, 0)
        self._skip: int = state.get("skip", 0)
        self._heard = state if "frames" in state else None

    def split(self, chunk: Chunk) -> Iterator[tuple[fragments.Fragment, InputOffset, InputOffset]]:
        """Each piece that is still wanted, with its utterance's place, and that of whatever follows it."""
        found = fragments.split(chunk, self._layout)
        for piece in found:
            place = self._place
            if piece.ends:
                whole = piece is found[-1] and chunk.mark
                self._place = InputOffset(chunk.mark, 0) if whole else place._replace(skip=place.skip + 1)
            if self._skip:
                self._skip -= piece.ends
            else:
                yield piece, place, self._place

    def end(self) -> tuple[fragments.Fragment, InputOffset, InputOffset]:
        """The input's end is also that of an utterance which was to be continued."""
        if self._skip > 1 or self._heard:
            raise resuming.MismatchError(self._stage)
        blank = fragments.Fragment(fragments.blank(0, self._layout), ends=True)
        return blank, self._place, self._place._replace(skip=self._place.skip + 1)

    def pass_heard(self, utterance: Utterance) -> int:
        """Take the frames that an earlier attempt has sounded as decoded, and say how many those were."""
        if not (heard := self._heard):
            return 0
        count = min(heard["frames"], utterance.frames) - utterance.decoded
        utterance.advance(count)
        if utterance.decoded == heard["frames"]:
            tolerance = _TOLERANCE * math.sqrt(utterance.decoded * self._layout.frame_codes)
            if abs(utterance.fingerprint - complex(*heard["fingerprint"])) > tolerance:
                raise resuming.MismatchError(self._stage)
            utterance.seed, self._heard = heard["seed"], None
        elif utterance.ended:
            raise resuming.MismatchError(self._stage)
        return count
