"""The videos that clients download."""

import base64

import av
import numpy as np
import pytest

from hack import paths
from omnistage_runtime.media import decode, encode, files
from tests.support.media import samples

PLAY = """async source => {
    const video = Object.assign(document.createElement("video"), {src: source, muted: true});
    await new Promise((ended, failed) => {
        video.onended = ended;
        video.onerror = () => failed(video.error.message);
        video.play();
    });
    const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight).getContext("2d");
    canvas.drawImage(video, 0, 0);
    const colour = [...canvas.getImageData(8, 8, 1, 1).data.slice(0, 3)];
    return {seconds: video.duration, colour, sound: video.webkitAudioDecodedByteCount};
}"""


def write(path, frames, fps, sound=None, rate=None):
    with encode.Mp4Writer(path, fps) as mp4:
        if sound is not None:
            mp4.add_sound(sound, rate)
        for piece in np.array_split(frames, 3):
            mp4.add_frames(piece)
        mp4.finish()
    return path.read_bytes()


@pytest.mark.parametrize(
    ("fps", "rate", "channels"), [(24, 32_000, 2), (29.97, 44_100, 1), (12.5, 20_000, 2)]
)
def test_a_flash_and_its_bang_stay_together(fps, rate, channels, tmp_path):
    frames = np.zeros((30, 32, 32, 3), np.uint8)
    frames[25] = 255
    sound = samples.tone(30 / fps, rate, [440] * channels)
    sound[:, : round(25 / fps * rate)] = 0
    data = write(tmp_path / "v", frames, fps, sound, rate)
    seen, seen_fps, heard = decode.video(files.attach(data, None, "video"), sample_rate=16_000)
    assert (len(seen), seen_fps, seen.mean(axis=(1, 2, 3)).argmax()) == (30, pytest.approx(fps), 25)
    assert np.argmax(np.abs(heard[0]) > 0.2) / 16_000 == pytest.approx(25 / fps, abs=0.003)
    assert data.index(b"moov") < data.index(b"mdat")
    with av.open(tmp_path / "v") as file:
        video, audio = file.streams
        assert (video.codec_context.name, video.codec_context.pix_fmt) == ("h264", "yuv420p")
        assert (audio.codec_context.name, audio.codec_context.channels) == ("aac", channels)
        assert float(audio.duration * audio.time_base) == pytest.approx(30 / fps, abs=0.002)


def test_an_odd_size_is_padded_and_colours_are_kept(tmp_path):
    data = write(tmp_path / "v", np.stack([samples.card(63, 47)[::-1]] * 2)[:, ::-1], 24)
    frames = decode.video(files.attach(data, None, "video")).frames
    assert frames.shape == (2, 48, 64, 3)
    np.testing.assert_allclose(samples.corners(frames[0]), samples.QUADRANTS, atol=4)


def test_misuse_is_an_error_and_not_a_broken_file(tmp_path):
    with encode.Mp4Writer(tmp_path / "v", 24) as mp4:
        with pytest.raises(ValueError, match="at least one frame"):
            mp4.finish()
        mp4.add_frames(samples.greys(1))
        with pytest.raises(ValueError, match="before its frames"):
            mp4.add_sound(samples.tone(0.1), 48_000)


@pytest.mark.browser
async def test_chromium_plays_it_in_its_own_colours(tmp_path):
    from playwright import async_api

    data = write(
        tmp_path / "v", np.stack([samples.card()] * 12), 24, samples.tone(0.5, 32_000, (440, 880)), 32_000
    )
    async with async_api.async_playwright() as playwright:
        page = await (await playwright.chromium.launch(executable_path=paths.CHROMIUM)).new_page()
        played = await page.evaluate(PLAY, f"data:video/mp4;base64,{base64.b64encode(data).decode()}")
    assert played["seconds"] == pytest.approx(0.5, abs=0.04)
    assert played["colour"] == pytest.approx(samples.QUADRANTS[0, 0].tolist(), abs=5)
    assert played["sound"] > 0
