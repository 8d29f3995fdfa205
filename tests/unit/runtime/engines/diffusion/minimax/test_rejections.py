"""What MiniMax-H3 does not support is a 400 that names the field."""

import base64
import types

import openai
import pytest

from omnistage_runtime.errors import RequestError
from omnistage_runtime.media import files
from tests.support.media import samples
from tests.support.minimax import minimax_stages, tiny

pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("ignore:The Sora API", "ignore:.*weight_norm")]


def url(name):
    return f"data:;base64,{base64.b64encode(minimax_stages.media()[name]).decode()}"


# The request's fields, the one that is blamed, and the cause.
SETTINGS = [
    ({"seconds": "4"}, "seconds", "5 to 14.375 seconds"),
    ({"seconds": "15"}, "seconds", "5 to 14.375 seconds"),
    ({"num_frames": 125}, "num_frames", "124, 141, ... or 345 frames"),
    ({"num_frames": 362}, "num_frames", "or 345 frames"),
    ({"num_frames": 124, "seconds": "8"}, "num_frames", "8 seconds are 192 frames"),
    ({"fps": 30}, "fps", "fixed at 24"),
    ({"size": "1280x720"}, "size", "multiples of 32, as in 64x32"),
    ({"size": "320x32"}, "size", "from 1:4 to 4:1"),
    ({"size": "1792x1024"}, "size", "1,100,000 pixels.* as in 64x32"),
    ({"size": "64x64", "aspect_ratio": "16:9"}, "aspect_ratio", "is not 16:9"),
    ({"aspect_ratio": "5:1"}, "aspect_ratio", "'16:9'"),
    ({"short_edge": 480}, "short_edge", "fixed at 32"),
    ({"num_inference_steps": 1}, "num_inference_steps", "2"),
    ({"negative_prompt": "blur"}, "negative_prompt", "does not support"),
    ({"guidance_scale": 4}, "guidance_scale", "does not support"),
    ({"boundary_ratio": 0.9}, "boundary_ratio", "does not support"),
    ({"start_time_seconds": 2}, "start_time_seconds", "does not support"),
    ({"extra_params": {"task": "v2v"}}, "task", "'ref2va'"),
    ({"extra_params": {"audio_mode": "lock_source"}}, "audio_mode", "does not support"),
    ({"extra_params": {"n": 2}}, "n", "one video"),
    ({"prompt": "A <|image_pad|>."}, "prompt", "reserves"),
    ({}, "task", "takes references, such as an input_reference"),
    ({"image_reference": [url("face.png")] * 10}, "image_reference", "at most 9 image"),
    ({"audio_reference": url("voice.wav")}, "audio_reference", "needs an image or a video"),
]


async def test_settings_and_files_are_rejected_before_there_is_a_job(serve, checkpoint):
    videos = (await serve(tiny.manifest(checkpoint))).client.videos
    for fields, param, cause in SETTINGS:
        with pytest.raises(openai.BadRequestError, match=cause) as caught:
            await videos.create(prompt="A cat.", extra_body=fields)
        assert caught.value.param == param
    assert not (await videos.list()).data


def test_a_reference_video_of_any_shape_needs_no_second_scaling():
    from omnistage_runtime.engines.diffusion import minimax_settings

    config = types.SimpleNamespace(canvas_short_edge=768, canvas_max_pixels=768 * 1344)
    real = types.SimpleNamespace(canvas_multiple=32, config=config)
    for width in range(250, 4001):
        size = minimax_settings.reference_canvas(real, width, 1000)
        assert minimax_settings.canvas(real, *size) == size
        assert size[0] / size[1] == pytest.approx(width / 1000, rel=0.07)


async def test_files_and_prompts_that_it_cannot_use(serve, checkpoint):
    pipeline = await serve(tiny.manifest(checkpoint, minimax_stages.ALL))
    image, video, audio = map(minimax_stages.attach, ("face.png", "dance.mov", "voice.wav"), ("i", "v", "a"))
    first = minimax_stages.attach("face.png", "first_frame", "first_frame")
    banner = files.attach(samples.still(samples.card(200, 40)), None, "banner")
    blink = files.attach(minimax_stages.lossless(12, 24, 0), None, "blink")
    damaged = bytearray(minimax_stages.media()["dance.mov"])
    damaged[len(damaged) // 3 : len(damaged) // 2] = bytes(len(damaged) // 2 - len(damaged) // 3)
    for given, params, param, cause in [
        ([image] * 10, {}, "i", "at most 9 image"),
        ([video] * 4, {}, "v", "at most 3 video"),
        ([image] + [audio] * 4, {}, "a", "at most 3 audio"),
        ([image] * 9 + [video] * 3 + [audio], {}, "a", "at most 12"),
        ([audio], {}, "a", "needs an image or a video"),
        ([banner], {}, "banner", "from 1:4 to 4:1"),
        ([blink], {}, "blink", "at least 1 second"),
        ([files.attach(bytes(damaged), None, "damaged")], {}, "damaged", "cut short or damaged"),
        ([first, video], {}, "v", "but not both"),
        ([video], {"task": "fl2va"}, "v", "one or two images"),
        ([image] * 3, {"task": "fl2va"}, "i", "one or two images"),
        ([image], {"task": "t2va"}, "task", "takes no files"),
        ([first], {"task": "ref2va"}, "task", "no keyframes"),
        ([], {"task": "ref2va"}, "task", "takes references"),
        ([], {"width": 64}, "size", "both a width and a height"),
        ([], {"prompt": ""}, "prompt", "needs a prompt"),
        ([image], {"prompt": "A <|image_pad|>."}, "prompt", "reserves"),
    ]:
        with pytest.raises(RequestError, match=cause) as caught:
            await minimax_stages.outputs(pipeline, given, **params)
        assert (caught.value.status, caught.value.param) == (400, param)
    assert await minimax_stages.outputs(pipeline, [image], guidance_scale=1, fps=24, negative_prompt="")
