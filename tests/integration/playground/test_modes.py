"""Each mode of the playground, in front of a native pipeline."""

import itertools

import pytest
from playwright.async_api import expect

from tests.doubles import pictures
from tests.support.gateway.playground_user import MARKS, photo, sees, upload
from tests.support.runtime import fake_pipelines, payloads
from tests.support.runtime.waits import until

pytestmark = MARKS


@pytest.mark.parametrize(
    ("manifest", "modes", "controls"),
    [
        (fake_pipelines.manifest(), ["Chat", "Speak", "Transcribe"], ["text", "record", "aloud"]),
        (fake_pipelines.manifest(["thinker"]), ["Chat"], ["text"]),
        (fake_pipelines.manifest(["ear"]), ["Transcribe"], ["record", "files"]),
        (pictures.manifest("image"), ["Image"], ["text", "files", "size", "seed"]),
        (pictures.manifest("video"), ["Video"], ["text", "files", "size", "seconds", "seed"]),
    ],
    ids=["voice", "thinker", "ear", "image", "video"],
)
async def test_it_offers_only_what_the_pipeline_can_do_and_tab_reaches_all(
    open_playground, manifest, modes, controls
):
    user = await open_playground(manifest)
    await expect(user.page.get_by_role("group", name="Task").locator("label")).to_have_text(modes)
    assert await user.page.locator(
        "form :is(textarea, input, select):visible, form button:visible"
    ).count() == (len(controls) + 3)
    for control in [*controls, "clear", "stop", "send"]:
        await expect(user.page.locator(f"#{control}")).to_be_focused()
        await expect(user.page.locator(f"#{control}")).not_to_have_accessible_name("")
        await user.keyboard.press("Tab")


async def test_a_response_is_read_and_heard_while_it_is_generated(open_playground):
    user = await open_playground(fake_pipelines.manifest())
    await user.send("one two three. pause@thinker five")
    await sees(user.answer.get_by_text("one two three."))
    await until(lambda: user.page.evaluate("played.some((chunk) => chunk.context.currentTime > chunk.at)"))
    user.pipeline.engine("thinker").resume.set()

    assert await user.timed_stages() == ["thinker", "relay", "voice"]
    await expect(user.answer.locator("p")).to_have_text("one two three. pause@thinker five")
    await sees(user.answer.get_by_text("First audio after"))
    played = await user.page.evaluate("played.map(({at, seconds, peak}) => ({at, seconds, peak}))")
    assert max(chunk["peak"] for chunk in played) == pytest.approx(0.5, abs=0.05)
    assert await user.played_seconds() == pytest.approx(0.5, abs=0.01)
    assert all(a["at"] + a["seconds"] <= b["at"] + 1e-9 for a, b in itertools.pairwise(played))
    assert await user.decoded("audio", "duration") == pytest.approx(0.5, abs=0.01)
    await expect(user.button("Stop")).to_be_disabled()


async def test_it_speaks_a_text_and_transcribes_a_file(open_playground):
    user = await open_playground(fake_pipelines.manifest())
    await user.choose("Speak")
    await user.ask("one two")
    assert await user.timed_stages() == ["relay", "voice"]
    assert await user.decoded("audio", "duration") == pytest.approx(0.2, abs=0.01)

    await user.choose("Transcribe")
    await user.click(user.button("Send"))
    await sees(user.alert("Record yourself, or choose an audio file."))
    await user.attach(upload("a.wav", "audio/wav", payloads.silence(1.5)))
    await user.click(user.button("Send"))
    await sees(user.answer.get_by_text("1.5 seconds"))
    assert await user.timed_stages() == ["ear"]


async def test_it_generates_an_image_and_edits_the_chosen_ones(open_playground):
    user = await open_playground(pictures.manifest("image"))
    await user.type(user.page.get_by_label("Size"), "96x64")
    await user.type(user.page.get_by_label("Seed"), "0")
    await user.send("a cat pause@painter")
    await expect(user.page.get_by_role("progressbar")).to_have_js_property("value", 0.5)
    user.pipeline.engine("painter").resume.set()
    assert await user.timed_stages() == ["reader", "painter"]
    assert await user.decoded("img", "naturalWidth") == 96
    assert user.pipeline.engine("painter").admitted[-1]["seed"] == 0

    await user.attach(photo("a.png"), photo("b.png"))
    await user.attach(photo("c.png"))
    await user.click(user.button("Remove b.png"))
    await user.ask("a dog")
    assert await user.timed_stages() == ["reader", "painter"]
    await expect(user.question).to_match_aria_snapshot('- img "a.png"\n- img "c.png"\n- paragraph: a dog')
    assert len(user.pipeline.engine("reader").files) == 2


async def test_it_shows_a_video_s_progress_and_then_the_video(open_playground):
    user = await open_playground(pictures.manifest("video"))
    await user.type(user.page.get_by_label("Size"), "96x64")
    await user.attach(photo())
    await user.send("a cat pause@filmer")
    await expect(user.page.get_by_role("progressbar")).to_have_js_property("value", 0.5)
    user.pipeline.engine("filmer").resume.set()
    assert await user.timed_stages() == ["reader", "filmer"]
    assert await user.decoded("video", "videoWidth") == 96
    assert (await user.save()).suggested_filename == "a-cat-pause-filmer.mp4"

    async def is_deleted():
        async with user.pipeline.http.get("/v1/videos") as response:
            return (await response.json())["data"] == []

    await until(is_deleted)


async def test_saved_audio_is_named_after_its_text(open_playground):
    user = await open_playground(fake_pipelines.manifest(["relay", "voice"]))
    await user.ask("Grüße, ../world!")
    download = await user.save()
    assert download.suggested_filename == "grüße-world.wav"
    codec, samples = payloads.samples((await download.path()).read_bytes())
    assert (codec, len(samples)) == ("pcm_s16le", pytest.approx(4800, abs=240))
