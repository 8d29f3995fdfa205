"""MiniMax-H3 in stages makes what diffusers makes in one process."""

import base64
import shutil

import numpy as np
import pytest

from omnistage_runtime.media import decode, encode, files
from tests.support.diffusion import diffusion_stages
from tests.support.media import samples
from tests.support.minimax import minimax_stages, tiny

pytestmark = [pytest.mark.models, pytest.mark.filterwarnings("ignore:The Sora API", "ignore:.*weight_norm")]

OWN = {
    "encoder": {"text_encoder", "vae", "audio_vae"},
    "dit": {"transformer_ref", "vae", "audio_vae"},
}


def assert_same(chunks, wanted):
    frames, sound = wanted
    assert frames.std() > 10
    assert sound.std() > 0.01
    np.testing.assert_array_equal(minimax_stages.joined(chunks, "frames"), frames)
    np.testing.assert_array_equal(minimax_stages.joined(chunks, "audio"), sound)


def spy(monkeypatch, owner, name):
    """Records the arguments of each call."""
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **named: calls.append(given) or real(*given, **named))
    return calls


async def test_every_kind_of_reference_at_once(serve, checkpoint, tmp_path, monkeypatch):
    from omnistage_runtime.engines.diffusion import state_codec

    pipeline, names = await serve(tiny.manifest(checkpoint)), list(minimax_stages.media())
    decoded, handed = spy(monkeypatch, files, "content"), spy(monkeypatch, state_codec, "pack")
    chunks = await minimax_stages.outputs(pipeline, [minimax_stages.attach(name) for name in names])
    assert_same(chunks, minimax_stages.plain(checkpoint, tmp_path, names))
    metas = [chunk.meta for chunk in chunks]
    assert metas[-2:] == [{"sample_rate": 32_000}, {"fps": 24}]
    assert metas[-3] == {"progress": 1}

    assert len(decoded) == len(names)
    (([state], *_),) = handed
    assert [each.has_audio for each in state["normalized_references"]] == [False, True, True, False, False]
    assert not any(
        np.ndim(value) and np.size(value)
        for each in state["normalized_references"]
        for value in vars(each).values()
    )

    reordered = await minimax_stages.outputs(
        pipeline, [minimax_stages.attach(name) for name in reversed(names)]
    )
    for name in ("frames", "audio"):
        assert not np.array_equal(minimax_stages.joined(reordered, name), minimax_stages.joined(chunks, name))


async def test_text_and_keyframes_in_three_stages(serve, checkpoint, tmp_path):
    pipeline = await serve(diffusion_stages.manifest(checkpoint, diffusion_stages.SPLIT, "video"))
    first, last = (
        minimax_stages.attach("face.png", role="first_frame"),
        minimax_stages.attach("room.png", role="last_frame"),
    )
    both = {"image": "face.png", "last_image": "room.png"}
    for given, params, inputs in [
        ([], {"flow_shift": 5, "extra": {"audio_flow_shift": 2}}, {"shifts": (5, 2)}),
        (
            [],
            {"seconds": 5.5, "num_frames": None, "aspect_ratio": "1:1"},
            {"num_frames": 132, "width": 32, "height": 32},
        ),
        ([minimax_stages.attach("face.png", "input_reference")], {}, {"image": "face.png"}),
        ([last], {}, {"last_image": "room.png"}),
        ([last, first], {}, both),
        (
            [minimax_stages.attach("face.png"), minimax_stages.attach("room.png")],
            {"extra": {"task": "fl2va"}},
            both,
        ),
    ]:
        assert_same(
            await minimax_stages.outputs(pipeline, given, **params),
            minimax_stages.plain(checkpoint, tmp_path, **inputs),
        )
    silent = await minimax_stages.outputs(
        pipeline, generate_sound=False, seconds=14.375, num_frames=None, aspect_ratio="1:1"
    )
    assert len(minimax_stages.joined(silent, "frames")) == 345
    assert not any("audio" in chunk.tensors for chunk in silent)


@pytest.mark.parametrize("name", OWN)
async def test_a_stage_starts_with_only_its_own_weights(serve, checkpoint, tmp_path, name):
    import torch

    folder = shutil.copytree(checkpoint, tmp_path / "model")
    for weights in folder.glob("*/*.safetensors"):
        if weights.parent.name not in OWN[name]:
            weights.unlink()
    pipeline = await serve(tiny.manifest(folder), without=OWN.keys() - {name})
    components = pipeline.engine(name).model.pipeline.components
    assert {key for key, each in components.items() if isinstance(each, torch.nn.Module)} == OWN[name]


async def test_the_openai_client_gets_that_video(serve, checkpoint, tmp_path):
    videos = (await serve(tiny.manifest(checkpoint))).client.videos
    urls = {
        name: f"data:;base64,{base64.b64encode(data).decode()}"
        for name, data in minimax_stages.media().items()
    }
    references = {"video_reference": urls["dance.mov"], "audio_reference": urls["voice.wav"]}
    video = await videos.create_and_poll(
        prompt=minimax_stages.ASKED["prompt"],
        input_reference=("face.png", minimax_stages.media()["face.png"]),
        extra_body={"seed": 7, "num_inference_steps": 3, **references},
        poll_interval_ms=20,
    )
    assert (video.status, video.error, video.size) == ("completed", None, "64x32")
    content = (await videos.download_content(video.id)).content
    seen, fps, heard = decode.video(files.attach(content, "video", ""), sample_rate=minimax_stages.RATE)

    frames, sound = minimax_stages.plain(checkpoint, tmp_path, ["face.png", "dance.mov", "voice.wav"])
    with encode.Mp4Writer(tmp_path / "plain.mp4", 24) as mp4:
        mp4.add_sound(sound, minimax_stages.RATE)
        mp4.add_frames(frames)
        mp4.finish()
    assert (seen.shape, fps, len(heard)) == (frames.shape, 24, 2)
    assert content == (tmp_path / "plain.mp4").read_bytes()


@pytest.mark.slow
async def test_a_phones_clip_in_bfloat16(serve, checkpoint):
    manifest = tiny.manifest(checkpoint)
    for stage in manifest["spec"]["deploy"]["stages"]:
        stage["dtype"] = "bfloat16"
    turned = {"prepare": lambda track: track.set_display_rotation(-90)}
    clip = samples.movie(
        [samples.card(160, 90)] * 60, fps=60, sound=samples.tone(1, 44_100), rate=44_100, **turned
    )
    chunks = await minimax_stages.outputs(
        await serve(manifest), [files.attach(clip, None, "video_reference")]
    )
    assert minimax_stages.joined(chunks, "frames").shape == (124, 32, 64, 3)
    assert minimax_stages.joined(chunks, "audio").dtype == np.float32
