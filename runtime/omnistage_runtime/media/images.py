"""Probes and decodes still images with Pillow, which can read a header alone and applies colour profiles."""

import contextlib
import io
import re
import struct
from collections.abc import Iterator

import numpy as np
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from omnistage_api import Json
from omnistage_runtime.errors import RequestError
from omnistage_runtime.media import limits, truncation

# Only these formats are allowed. Pillow supports many more, and reads EPS by starting Ghostscript.
FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "AVIF", "BMP", "TIFF")
_MAGIC = re.compile(
    rb"\x89PNG|\xff\xd8\xff|RIFF....WEBP|GIF8|....ftyp(avi[fs]|hei[cx]|mif1)|BM|II\*\0|MM\0\*", re.S
)

# Pillow raises any of these for a damaged file.
_DECODE_ERRORS = (
    OSError,
    SyntaxError,
    ValueError,
    TypeError,
    EOFError,
    LookupError,
    RuntimeError,
    OverflowError,
    struct.error,
)

# By EXIF orientation. From 5 on, width and height change places.
_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# The value of white, in the grey modes that Pillow would clip to 255 rather than scale.
_WHITE_LEVELS = {"I;16": 65535, "I;16L": 65535, "I;16B": 65535, "I": 65535, "F": 1}


def is_image(data: bytes) -> bool:
    """Return whether the data begins like an image file."""
    return bool(_MAGIC.match(data))


def is_animated_gif(data: bytes, param: str) -> bool:
    with _open_image(data, param) as picture:
        return picture.format == "GIF" and getattr(picture, "is_animated", False)


def probe(data: bytes, param: str) -> Json:
    """Check an image without decoding it. Return its upright size, and whether it has transparency."""
    with _open_image(data, param) as picture:
        width, height = picture.size[::-1] if _orientation(picture) >= 5 else picture.size
        found = {"width": width, "height": height, "alpha": picture.has_transparency_data}
        _check_strips(picture, len(data))
        picture.verify()
        return found


def decode(data: bytes, param: str) -> Image.Image:
    """Return the first frame, upright and in sRGB. It is RGBA if it can be transparent, and else RGB."""
    with _open_image(data, param) as picture:
        transpose = _TRANSPOSES.get(_orientation(picture))
        result = _srgb(picture)
        return result if transpose is None else result.transpose(transpose)


@contextlib.contextmanager
def _open_image(data: bytes, param: str) -> Iterator[Image.Image]:
    truncation.check(data, param)
    try:
        with Image.open(io.BytesIO(data), formats=FORMATS) as picture:
            limits.IMAGE_PIXELS.check(picture.width * picture.height, param)
            yield picture
    except Image.DecompressionBombError:
        raise limits.IMAGE_PIXELS.error(param) from None
    except UnidentifiedImageError:
        cause = "HEIC is not supported" if data[4:11] == b"ftyphei" else "its header is unknown or damaged"
        known = ", ".join(FORMATS).lower()
        raise RequestError(
            f"The image cannot be read ({cause}); send one of: {known}.", param=param
        ) from None
    except _DECODE_ERRORS as error:
        raise RequestError(f"The image is damaged ({error}).", param=param) from None


def _check_strips(picture: Image.Image, length: int) -> None:
    """Raise `EOFError` if a TIFF lists a strip or a tile that ends after the file."""
    tags = getattr(picture, "tag_v2", {})
    names = ExifTags.Base
    for starts, sizes in (
        (names.StripOffsets, names.StripByteCounts),
        (names.TileOffsets, names.TileByteCounts),
    ):
        if any(sum(part) > length for part in zip(tags.get(starts, ()), tags.get(sizes, ()), strict=False)):
            raise EOFError("it is cut short")


def _orientation(picture: Image.Image) -> int:
    if picture.format == "TIFF":
        return 1  # Pillow rotates a TIFF itself.
    try:
        # A PNG's own `getexif` would decode it, to find tags that follow the pixels.
        found = Image.Image.getexif(picture).get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, struct.error):
        return 1  # Viewers show such a file as it is stored.
    return int(found) if found in _TRANSPOSES else 1


def _srgb(picture: Image.Image) -> Image.Image:
    if white := _WHITE_LEVELS.get(picture.mode):
        grey = np.nan_to_num(np.asarray(picture, np.float32)) * (255 / white)
        return Image.fromarray(grey.clip(0, 255).round().astype(np.uint8)).convert("RGB")
    mode = "RGBA" if picture.has_transparency_data else "RGB"
    plain = picture.convert(mode)
    # Viewers ignore a profile that is damaged, or is for another mode.
    with contextlib.suppress(OSError, ImageCms.PyCMSError):
        profile = ImageCms.ImageCmsProfile(io.BytesIO(picture.info.get("icc_profile") or b""))
        if "sRGB" not in ImageCms.getProfileDescription(profile):
            source = picture if picture.mode == "CMYK" else plain
            return (
                ImageCms.profileToProfile(source, profile, ImageCms.createProfile("sRGB"), outputMode=mode)
                or plain
            )
    return plain
