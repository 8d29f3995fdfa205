"""The playground's keys, buttons and file chooser, especially while a response is arriving."""

import pytest
from playwright.async_api import expect

from tests.doubles import pictures
from tests.support.gateway.playground_user import MARKS, sees, upload
from tests.support.runtime import fake_pipelines, payloads
from tests.support.runtime.waits import until

pytestmark = MARKS

CHAT = fake_pipelines.manifest(["thinker"])
# 20 s of audio, which is still playing when a test is done with it.
LONG_SPEECH = "la " * 200


async def start_answer(user):
    """Leave an answer in flight, until the thinker's `resume` is set."""
    await user.send("half pause@thinker rest")
    await sees(user.answer.get_by_text("half"))


async def test_it_works_by_keyboard_alone(open_playground):
    user = await open_playground(fake_pipelines.manifest())
    await expect(user.box).to_be_focused()
    await user.keyboard.type("Hellp")
    for key in ("Backspace", "o", "Shift+Enter", "!"):
        await user.keyboard.press(key)
    await expect(user.box).to_have_value("Hello\n!")

    # Backwards past the two examples and the list of turns.
    for key in [*["Shift+Tab"] * 4, "ArrowRight"]:
        await user.keyboard.press(key)
    await expect(user.page.get_by_role("radio", name="Speak")).to_be_checked()
    for key in [*["Tab"] * 3, "Enter"]:
        await user.keyboard.press(key)
    assert await user.timed_stages() == ["relay", "voice"]
    await expect(user.box).to_be_focused()


@pytest.mark.parametrize(
    ("manifest", "stage"),
    [
        (fake_pipelines.manifest(), "thinker"),
        (pictures.manifest("image"), "painter"),
        (pictures.manifest("video"), "filmer"),
    ],
    ids=["chat", "image", "video"],
)
async def test_stop_aborts_the_request_and_the_next_text_is_a_request_of_its_own(
    open_playground, manifest, stage
):
    user = await open_playground(manifest)
    await user.send(f"one two. pause@{stage}")
    await until(lambda: stage in user.pipeline.active())
    await user.click(user.button("Stop"))
    await sees(user.answer.get_by_text("Stopped."))
    await until(lambda: stage in user.pipeline.ended("aborted") and not user.pipeline.active())
    await user.hears()

    await user.keyboard.type("anew")
    await expect(user.box).to_have_value("anew")


async def test_clear_empties_the_text_box(open_playground):
    user = await open_playground(CHAT)
    await user.type(user.box, "a draft")
    await user.click(user.button("Clear"))
    await expect(user.box).to_have_value("")


async def test_a_double_click_on_send_sends_once(open_playground):
    user = await open_playground(CHAT)
    await user.type(user.box, "half pause@thinker rest")
    await user.click(user.button("Send"), count=2)
    user.pipeline.engine("thinker").resume.set()
    await user.ended()
    await expect(user.answer.locator("p")).to_have_text(["half pause@thinker rest"])
    await expect(user.turns).to_have_count(1)
    await expect(user.page.get_by_role("alert")).to_have_count(0)
    await expect(user.box).to_be_focused()


async def test_a_double_click_on_stop_sends_nothing(open_playground):
    user = await open_playground(CHAT)
    await start_answer(user)
    await user.keyboard.type("a draft")
    await user.click(user.button("Stop"), count=2)
    await expect(user.turns).to_have_count(1)
    await sees(user.answer.get_by_text("Stopped."))
    await expect(user.box).to_have_value("a draft")


async def test_a_double_click_on_record_keeps_recording_until_escape(open_playground):
    user = await open_playground(fake_pipelines.manifest(["ear"]))
    await user.click(user.button("Record"), count=2)
    await sees(user.button("Send recording"))
    await user.keyboard.press("Escape")
    await sees(user.button("Record"))
    await expect(user.turns).to_have_count(0)


async def test_enter_during_a_response_says_why_it_waits_and_keeps_the_text(open_playground):
    user = await open_playground(CHAT)
    await start_answer(user)
    await user.send("next")
    await sees(user.alert("An answer is still arriving. Wait for it, or press Stop."))
    await expect(user.button("Send")).to_be_disabled()

    user.pipeline.engine("thinker").resume.set()
    await expect(user.page.get_by_role("alert")).to_have_count(0)
    await user.keyboard.press("Enter")
    await expect(user.answer.locator("p")).to_have_text("next")


async def test_the_mode_can_change_during_a_response(open_playground):
    user = await open_playground(fake_pipelines.manifest())
    await start_answer(user)
    await user.choose("Speak")
    await sees(user.page.get_by_placeholder("Text to speak"))
    user.pipeline.engine("thinker").resume.set()
    assert await user.timed_stages() == ["thinker", "relay", "voice"]


async def test_a_file_chosen_during_a_transcription_is_the_next_one_sent(open_playground):
    held = []
    user = await open_playground(
        fake_pipelines.manifest(), routes={"**/transcriptions": lambda route: held.append(route)}
    )
    await user.choose("Transcribe")
    await user.attach(upload("first.wav", "audio/wav", payloads.silence(1)))
    await user.click(user.button("Send"))
    await until(lambda: held)
    await user.attach(upload("second.wav", "audio/wav", payloads.silence(2)))
    await held.pop().continue_()
    await user.ended()
    await sees(user.page.get_by_text("second.wav"))

    await user.choose("Chat")
    await expect(user.page.get_by_text("second.wav")).to_have_count(0)
    await user.choose("Transcribe")
    await user.click(user.button("Send"))
    await (await until(lambda: held)).pop().continue_()
    await sees(user.answer.get_by_text("2.0 seconds"))


async def test_enter_sends_a_file_that_was_just_chosen_and_then_starts_no_recording(open_playground):
    user = await open_playground(fake_pipelines.manifest())
    await user.choose("Transcribe")
    await user.attach(upload("a.wav", "audio/wav", payloads.silence(1)))
    await user.keyboard.press("Enter")
    await sees(user.answer.get_by_text("1.0 seconds"))
    await expect(user.button("Send")).to_be_focused()


async def test_only_one_voice_is_heard_and_stop_silences_it(open_playground):
    user = await open_playground(fake_pipelines.manifest(["relay", "voice"]))
    await user.paste(LONG_SPEECH)
    await user.keyboard.press("Enter")
    await user.decoded("audio", "duration")
    await user.hears("stream")
    await user.press_play(user.answer.locator("audio"))
    await user.hears("player")
    await user.click(user.button("Stop"))
    await user.hears()

    await user.press_play(user.answer.locator("audio"))
    await user.hears("player")
    await user.paste(LONG_SPEECH)
    await user.keyboard.press("Enter")
    await user.hears("stream")
    await user.keyboard.press("Escape")
    await user.hears()


async def test_recording_silences_the_response_that_is_playing(open_playground):
    user = await open_playground(fake_pipelines.manifest())
    await user.paste(LONG_SPEECH)
    await user.keyboard.press("Enter")
    await user.decoded("audio", "duration")
    await user.hears("stream")
    await user.click(user.button("Record"))
    await user.hears()

    await user.choose("Speak")
    await sees(user.alert("The recording was discarded"))
