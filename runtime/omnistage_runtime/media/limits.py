"""The limits on a request's media. Each is well above what a phone or a camera makes."""

from typing import NamedTuple

from omnistage_runtime.errors import RequestError


class MediaLimit(NamedTuple):
    """A maximum, and the error message for exceeding it."""

    maximum: int
    message: str

    def check(self, amount: float, param: str) -> None:
        """Raise a 413 error that names the field `param` if the amount exceeds the maximum."""
        if amount > self.maximum:
            raise self.error(param)

    def error(self, param: str) -> RequestError:
        return RequestError(self.message.format(f"{self.maximum:,}"), 413, param)


FILES = MediaLimit(32, "A request may hold at most {} files.")
JOINED_FILES = MediaLimit(4096, "A recording may be joined from at most {} files.")
FILE_BYTES = MediaLimit(250 << 20, "A file may take at most {} bytes.")
IMAGE_PIXELS = MediaLimit(80_000_000, "An image may have at most {} pixels.")
FRAME_PIXELS = MediaLimit(4096 * 4096, "A video's frames may have at most {} pixels each.")
# A stereo or panoramic camera writes two tracks.
TRACK_PIXELS = MediaLimit(
    2 * FRAME_PIXELS.maximum, "A video's tracks may have at most {} pixels a frame together."
)
FRAMES = MediaLimit(12_000, "A video may have at most {} frames.")
VIDEO_SECONDS = MediaLimit(180, "A video may last at most {} seconds.")
AUDIO_SECONDS = MediaLimit(1800, "Audio may last at most {} seconds.")
# Any number of packets can have the same timestamp, so a limit on seconds alone would not bound the work of
# reading a file.
PACKETS = MediaLimit(1_000_000, "A file may hold at most {} packets.")
DECODED_BYTES = MediaLimit(
    2 << 30, "A video may take at most {} bytes once decoded: send a shorter or smaller one."
)
