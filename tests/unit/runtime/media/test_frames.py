"""Frames as one tensor."""

import tracemalloc

import numpy as np
import pytest
from PIL import Image

from omnistage_runtime.media import decode, files, frames
from tests.support.media import samples

pytestmark = pytest.mark.models

VIDEO = samples.noise(20, 60, 80, 3)
LAYOUTS = {
    "contiguous": VIDEO,
    "reversed rows": VIDEO[:, ::-1],
    "reversed everywhere": VIDEO[::-1, ::-1, ::-1, ::-1],
    "strided": VIDEO[:, 1:, ::2],
    "turned": np.rot90(VIDEO, axes=(1, 2)),
    "Fortran order": np.asfortranarray(VIDEO),
    "read-only and repeated": np.broadcast_to(VIDEO[0], VIDEO.shape),
    "list": list(VIDEO[:, ::-1]),
}


def stack(video):
    return frames.stack(video, len(video))


@pytest.fixture(scope="module")
def torch():
    import torch

    return torch


@pytest.mark.parametrize("name", LAYOUTS)
def test_decoded_frames_are_copied_once_and_exactly(name, torch):
    tracemalloc.start()
    tensor = torch.from_numpy(stack(video := LAYOUTS[name]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (tensor.dtype, tensor.is_contiguous()) == (torch.uint8, True)
    np.testing.assert_array_equal(tensor.numpy(), video)
    assert tensor.nbytes <= peak < 1.2 * tensor.nbytes
    assert not np.shares_memory(tensor.numpy(), video[0])
    assert tensor.numpy().flags.writeable


def test_a_file_is_decoded_into_one_copy():
    file = files.attach(samples.movie(samples.greys(60, 160, 120)), "video", "")
    tracemalloc.start()
    video = decode.video(file).frames
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert video.nbytes <= peak < 1.2 * video.nbytes
    assert (video.flags.owndata, video.flags.c_contiguous) == (True, True)


def test_other_formats_give_the_same_pixels(torch):
    alpha = np.concatenate([VIDEO, VIDEO[..., :1]], axis=-1)
    first = torch.from_numpy(VIDEO).permute(0, 3, 1, 2)
    images = [Image.fromarray(frame) for frame in alpha]
    for video in (VIDEO / 255, VIDEO.astype(np.uint16) * 257, alpha, images, first, (first / 255).half()):
        np.testing.assert_array_equal(stack(video), VIDEO)
    for grey in (
        VIDEO[..., 0],
        VIDEO[..., :1],
        first[:, :1],
        [Image.fromarray(frame) for frame in VIDEO[..., 0]],
    ):
        np.testing.assert_array_equal(stack(grey), VIDEO[..., [0, 0, 0]])


def test_floats_out_of_range_are_clipped():
    assert stack(np.array([[[[-1, np.nan, 2]]]])).tolist() == [[[[0, 0, 255]]]]


@pytest.mark.parametrize(
    ("video", "cause"),
    [
        ([], "no frames"),
        ([VIDEO[0], VIDEO[1, :1]], "Frame 1 has the shape"),
        (VIDEO[..., :2], "1, 3 or 4 channels"),
        (VIDEO[None], "1, 3 or 4 channels"),
        (VIDEO.astype(np.int64), "int64"),
    ],
)
def test_what_is_no_video_is_rejected(video, cause):
    with pytest.raises(ValueError, match=cause):
        stack(video)
