"""The playground in Chromium, used as a person would use it."""

import io
import itertools
import re

import pytest
from PIL import Image
from playwright.async_api import expect

from omnistage_runtime.gateway.keys import Keys
from tests.doubles import pictures
from tests.runtime import support
from tests.runtime.support import until

pytestmark = [pytest.mark.browser, pytest.mark.timeout(120), pytest.mark.asyncio(loop_scope="module")]

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>&amp;"


def upload(name, media_type, data):
    return {"name": name, "mimeType": media_type, "buffer": data}


def photo():
    Image.new("RGB", (64, 48), "teal").save(file := io.BytesIO(), "png")
    return upload("photo.png", "image/png", file.getvalue())


@pytest.mark.parametrize(
    ("manifest", "modes", "controls"),
    [
        (support.manifest(), ["Chat", "Speak", "Transcribe"], ["text", "record", "aloud"]),
        (support.manifest(["thinker"]), ["Chat"], ["text"]),
        (support.manifest(["ear"]), ["Transcribe"], ["record", "files"]),
        (pictures.manifest("image"), ["Image"], ["text", "files", "size", "seed"]),
        (pictures.manifest("video"), ["Video"], ["text", "files", "size", "seconds", "seed"]),
    ],
    ids=["voice", "thinker", "ear", "image", "video"],
)
async def test_it_offers_only_what_the_pipeline_can_do(visit, manifest, modes, controls):
    page = (await visit(manifest)).page
    assert await page.get_by_role("group", name="Task").locator("label").all_text_contents() == modes
    shown = page.locator("form :is(textarea, input, button):visible")
    assert await shown.evaluate_all("all => all.map((each) => each.id)") == [*controls, "clear", "send"]
    # Every control has a name for a screen reader.
    assert not re.search(r"- (textbox|button|checkbox|radio)( \[.*|:.*)?$", await page.aria_snapshot(), re.M)


async def test_an_answer_is_read_and_heard_while_it_is_made(visit):
    user = await visit(support.manifest())
    await user.send("one two three. pause@thinker five")
    await expect(user.answer).to_have_text("one two three.")
    await until(lambda: user.page.evaluate("played.some((each) => each.context.currentTime > each.at)"))
    user.pipeline.engine("thinker").resume.set()

    assert await user.stages() == ["thinker", "relay", "voice"]
    await expect(user.answer.locator("p")).to_have_text("one two three. pause@thinker five")
    played = await user.page.evaluate("played.map(({at, seconds, peak}) => ({at, seconds, peak}))")
    assert max(each["peak"] for each in played) == pytest.approx(0.5, abs=0.05)
    assert sum(each["seconds"] for each in played) == pytest.approx(0.5, abs=0.01)
    assert all(a["at"] + a["seconds"] <= b["at"] + 1e-9 for a, b in itertools.pairwise(played))
    assert await user.loaded("audio", "duration") == pytest.approx(0.5, abs=0.01)


async def test_a_recording_is_answered_and_later_turns_carry_its_words(visit):
    user = await visit(support.manifest())
    await user.page.get_by_label("Answer aloud").uncheck()
    await user.button("Record").click()
    await user.button("Send recording").click(delay=800)
    assert await user.stages() == ["ear", "thinker"]
    heard = await user.answer.locator("p").text_content()
    assert float(heard.removesuffix(" seconds")) > 0
    await expect(user.question).to_have_text(heard)

    await user.send("again")
    assert await user.stages() == ["thinker"]
    await user.button("Clear").click()
    await user.send("anew")
    await user.ended()
    assert [len(each["messages"]) for each in user.pipeline.engine("thinker").admitted] == [1, 3, 1]


async def test_it_speaks_a_text_and_transcribes_a_file(visit):
    user = await visit(support.manifest())
    await user.choose("Speak")
    await user.send("one two")
    assert await user.stages() == ["relay", "voice"]
    assert await user.loaded("audio", "duration") == pytest.approx(0.2, abs=0.01)

    await user.choose("Transcribe")
    await user.button("Send").click()
    await expect(user.page.get_by_role("alert")).to_have_text("Record yourself, or choose a sound file.")
    await user.page.get_by_label("Choose a file").set_input_files(
        upload("a.wav", "audio/wav", support.silence(1.5))
    )
    await user.button("Send").click()
    assert await user.stages() == ["ear"]
    await expect(user.answer.locator("p")).to_have_text("1.5 seconds")


async def test_it_shows_an_image_and_an_edit(visit):
    user = await visit(pictures.manifest("image"))
    await user.type(user.page.get_by_label("Size"), "96x64")
    await user.type(user.page.get_by_label("Seed"), "0")
    await user.send("a cat pause@painter")
    await expect(user.page.get_by_role("progressbar")).to_have_js_property("value", 0.5)
    user.pipeline.engine("painter").resume.set()
    assert await user.stages() == ["reader", "painter"]
    assert await user.loaded("img", "naturalWidth") == 96
    assert user.pipeline.engine("painter").admitted[-1]["seed"] == 0

    await user.page.get_by_label("Images to edit").set_input_files([photo(), photo()])
    await user.send("a dog")
    assert await user.stages() == ["reader", "painter"]
    await expect(user.question.get_by_role("img")).to_have_count(2)
    assert f"{user.address}v1/images/edits" in user.requests


async def test_it_shows_a_video_s_progress_and_then_the_video(visit):
    user = await visit(pictures.manifest("video"))
    await user.type(user.page.get_by_label("Size"), "96x64")
    await user.page.get_by_label("References").set_input_files(photo())
    await user.send("a cat pause@filmer")
    await expect(user.page.get_by_role("progressbar")).to_have_js_property("value", 0.5)
    user.pipeline.engine("filmer").resume.set()
    assert await user.stages() == ["reader", "filmer"]
    assert await user.loaded("video", "videoWidth") == 96


@pytest.mark.parametrize(
    ("manifest", "stage"),
    [
        (support.manifest(), "thinker"),
        (pictures.manifest("image"), "painter"),
        (pictures.manifest("video"), "filmer"),
    ],
    ids=["chat", "image", "video"],
)
async def test_stop_aborts_the_request_and_its_sound(visit, manifest, stage):
    user = await visit(manifest)
    await user.send(f"one two. pause@{stage}")
    await until(lambda: stage in user.pipeline.active())
    await user.button("Stop").click()
    await expect(user.answer).to_contain_text("Stopped.")
    await until(lambda: stage in user.pipeline.ended("aborted") and not user.pipeline.active())
    await until(lambda: user.page.evaluate("played.every((each) => each.context.state === 'closed')"))
    await expect(user.page.locator("textarea")).to_be_focused()


async def test_a_failure_is_shown_in_its_own_words_and_the_text_is_kept(visit):
    user = await visit(support.manifest(), without=["voice"])
    await expect(user.page.get_by_role("listitem").last).to_have_text("voice (down)")
    await user.send("hello")
    await expect(user.answer.get_by_role("alert")).to_contain_text("voice")
    await expect(user.page.locator("textarea")).to_have_value("hello")

    await user.page.get_by_label("Answer aloud").uncheck()
    await user.send("half an fail@thinker")
    await expect(user.answer.locator("p")).to_contain_text(["half an", "The stage thinker failed"])

    await user.send("half an pause@thinker")
    await expect(user.answer).to_have_text("half an")
    await user.page.keyboard.press("Escape")
    await expect(user.answer.locator("p")).to_have_text(["half an", "Stopped."])

    cut_short = 'data: {"choices": [{"delta": {"content": "half"}}]}\n\n'
    await user.page.route("**/completions", lambda route: route.fulfill(body=cut_short))
    await user.send("hello")
    await expect(user.answer.get_by_role("alert")).to_contain_text("broke before the answer was complete")


async def test_markup_stays_text(visit):
    manifest = support.manifest()
    manifest["spec"]["servedModelName"] = name = MARKUP.replace(" ", "/")
    user = await visit(manifest)
    await expect(user.page.get_by_role("heading")).to_have_text(name)
    await user.send(MARKUP)
    await user.ended()
    await expect(user.question).to_have_text(MARKUP)
    await expect(user.answer.locator("p")).to_have_text(MARKUP)

    def misname(route):
        return route.continue_(post_data=route.request.post_data_json | {"model": MARKUP})

    await user.page.route("**/completions", misname)
    await user.send("hello")
    await expect(user.answer.get_by_role("alert")).to_contain_text(f"The model '{MARKUP}' is not served")
    await expect(user.page.locator("b, [onerror]")).to_have_count(0)


async def test_the_browser_enforces_the_policy(visit):
    user = await visit(support.manifest(["thinker"]))
    other = await visit(support.manifest(["thinker"]))
    await user.page.evaluate("url => fetch(url).catch(() => {})", f"{other.address}health")
    await user.page.evaluate("try { document.body.innerHTML = '<b>' } catch {}")
    await until(lambda: len(user.faults) == 2)
    assert user.faults == ["connect-src", "require-trusted-types-for"]
    user.faults.clear()


async def test_it_follows_the_system_s_colours_and_fits_a_phone(visit):
    user = await visit(support.manifest(), viewport={"width": 360, "height": 640})
    await user.send("x" * 200)
    await user.ended()
    assert (
        await user.page.locator("html, main").evaluate_all("all => all.map((each) => each.scrollWidth)")
        == [360] * 2
    )
    for scheme, bright in [("light", True), ("dark", False)]:
        await user.page.emulate_media(color_scheme=scheme)
        picture = Image.open(io.BytesIO(await user.page.screenshot()))
        assert (picture.convert("L").resize((1, 1)).getpixel((0, 0)) > 128) is bright


async def test_it_asks_for_a_key_until_it_has_one_that_the_gateway_takes(visit, tmp_path):
    (tmp_path / "keys").write_text("sk-right")
    here = await visit(support.manifest(["thinker"]), keys=Keys(tmp_path / "keys"))
    await here.type(here.page.get_by_label("API key"), "sk-wrong")
    await here.button("Use key").click()
    await expect(here.page.get_by_role("alert")).to_have_text("The API key is not valid.")
    await here.type(here.page.get_by_label("API key"), " sk-right ")
    await here.button("Use key").click()
    await here.send("hello")
    assert await here.stages() == ["thinker"]
    assert [url for url in here.requests if "sk-" in url] == []


async def test_keys_type_edit_and_move_the_focus(visit):
    user = await visit(support.manifest(["thinker"]))
    box, keyboard = user.page.locator("textarea"), user.page.keyboard
    await user.type(box, "Hellp")
    for key in ("Backspace", "o", "Shift+Enter", "!"):
        await keyboard.press(key)
    await expect(box).to_have_value("Hello\n!")
    await keyboard.press("Tab")
    await expect(user.button("Clear")).to_be_focused()
