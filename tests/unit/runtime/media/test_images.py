"""Still images as people have them."""

import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms

from omnistage_runtime.errors import RequestError
from omnistage_runtime.media import decode, encode, files
from tests.support.media import samples

CARD = samples.card(33, 21)
FORMATS = ["png", "jpeg", "webp", "gif", "avif", "bmp", "tiff"]
# How a camera stores an upright picture, by EXIF orientation.
STORED = {
    1: CARD,
    2: CARD[:, ::-1],
    3: CARD[::-1, ::-1],
    4: CARD[::-1],
    5: CARD.swapaxes(0, 1),
    6: np.rot90(CARD),
    7: np.rot90(CARD)[:, ::-1],
    8: np.rot90(CARD, -1),
}


def read(data, **options):
    return decode.image(files.attach(data, "image", "image"), **options)


def assert_card(pixels):
    assert (pixels.shape, pixels.dtype) == (CARD.shape, np.uint8)
    np.testing.assert_allclose(samples.corners(pixels), samples.QUADRANTS, atol=20)


def png_claiming(width, height):
    data = samples.still(CARD)
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_is_found_to_be_an_image(format):
    chunk = files.attach(data := samples.still(CARD, format), None, "image[]", "mask")
    found = {"width": 33, "height": 21, "alpha": False}
    assert chunk.meta == {"kind": "image", "role": "mask", "param": "image[]", **found}
    assert files.is_file(chunk)
    assert files.content(chunk) == data
    assert_card(decode.image(chunk))


@pytest.mark.parametrize("format", ["jpeg", "png", "webp", "tiff"])
@pytest.mark.parametrize("orientation", STORED)
def test_a_photo_comes_upright(format, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    chunk = files.attach(samples.still(STORED[orientation], format, exif=exif), "image", "image")
    assert (chunk.meta["width"], chunk.meta["height"]) == (33, 21)
    assert_card(decode.image(chunk))


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(samples.still(Image.fromarray(CARD).convert("CMYK"), "jpeg"), id="cmyk"),
        pytest.param(samples.still(Image.fromarray(CARD).quantize(4)), id="palette"),
        pytest.param(samples.still(CARD, "jpeg", progressive=True), id="progressive"),
        pytest.param(samples.still(CARD, "jpeg") + b"\0\0\0\x18ftypmp42\xff\xda", id="motion photo"),
        pytest.param(
            samples.still(CARD, "mpo", save_all=True, append_images=[Image.new("RGB", (8, 8))]), id="mpo"
        ),
        pytest.param(samples.still(CARD, exif=b"Exif\0\0nonsense"), id="damaged exif"),
        pytest.param(samples.still(CARD, icc_profile=b"nonsense"), id="damaged profile"),
    ],
)
def test_other_ways_to_store_a_picture_give_the_same_one(data):
    assert_card(read(data))


def test_sixteen_bits_are_scaled_and_not_clipped():
    assert read(samples.still(np.array([[0, 257, 32896, 65535]], np.uint16)))[0, :, 1].tolist() == [
        0,
        1,
        128,
        255,
    ]


def test_a_colour_profile_is_applied():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    assert_card(read(samples.still(CARD[..., ::-1], icc_profile=swapped)))
    np.testing.assert_array_equal(read(samples.still(CARD, icc_profile=srgb)), CARD)


def test_what_is_transparent_is_white_unless_alpha_is_asked_for():
    pixels = np.array([[[10, 20, 30, 255], [10, 20, 30, 0], [0, 0, 0, 128]]], np.uint8)
    assert read(samples.still(pixels)).tolist() == [[[10, 20, 30], [255, 255, 255], [127, 127, 127]]]
    np.testing.assert_array_equal(read(samples.still(pixels), alpha=True), pixels)
    assert read(samples.still(Image.new("P", (1, 1)), transparency=0), alpha=True)[0, 0, 3] == 0
    assert read(samples.still(CARD), alpha=True)[..., 3].min() == 255


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9000, 12_000, 60_000])
def test_too_many_pixels_are_rejected_from_the_header(side):
    with pytest.raises(RequestError, match="at most 80,000,000 pixels") as caught:
        files.attach(png_claiming(side, side), "image", "mask")
    assert (caught.value.status, caught.value.param) == (413, "mask")


def test_a_phones_48_megapixels_pass_the_probe():
    assert files.attach(png_claiming(8064, 6048), "image", "image").meta["width"] == 8064


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("kept", [0.02, 0.5, 0.95])
def test_an_image_that_is_cut_short_is_rejected_by_the_probe(format, kept):
    data = samples.still(samples.noise(48, 48, 3), format)
    with pytest.raises(RequestError, match="damaged") as caught:
        files.attach(data[: int(len(data) * kept)], "image", "image")
    assert (caught.value.status, caught.value.param) == (400, "image")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"<svg xmlns='http://www.w3.org/2000/svg'/>", "send one of: png, jpeg"),
        (samples.still(CARD, "eps"), "send one of: png, jpeg"),
        (b"\0\0\0\x10ftypheic\0\0\0\0\0\0\0\x08meta", "HEIC is not supported"),
        (samples.still(CARD).replace(b"IDATx", b"IDATy"), "checksum"),
    ],
    ids=["empty", "svg", "eps", "heic", "flipped bit"],
)
def test_the_probe_names_the_cause(data, cause):
    with pytest.raises(RequestError, match=cause):
        files.attach(data, "image", "image")


@pytest.mark.parametrize("format", ["png", "jpeg", "webp"])
def test_encoded_images_read_back(format):
    assert_card(read(encode.image(CARD, format)))
    pixels = samples.noise(32, 32, 3)
    if format == "png":
        np.testing.assert_array_equal(read(encode.image(pixels, format, 0)), pixels)
    else:
        assert len(encode.image(pixels, format, 0)) < len(encode.image(pixels, format, 100)) / 2
