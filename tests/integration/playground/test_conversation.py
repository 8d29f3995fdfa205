"""The chat history that the playground sends to the model."""

from playwright.async_api import expect

from tests.support.gateway.playground_user import MARKS, sees
from tests.support.runtime import fake_pipelines

pytestmark = MARKS


def limited_chat():
    manifest = fake_pipelines.manifest(["thinker"])
    manifest["spec"]["topology"]["stages"][0]["engine"] = "tests.doubles.limited_context.LimitedEcho"
    return manifest


async def test_a_long_conversation_continues_without_its_oldest_turns(open_playground):
    user = await open_playground(limited_chat())
    for number in range(1, 7):
        await user.ask(f"turn {number}")
        await expect(user.answer.locator("p").first).to_have_text(f"turn {number}")
    await sees(user.answer.get_by_text("the oldest 3 turns had to be dropped"))
    assert user.pipeline.engine("thinker").prompt == ["turn 4", "turn 4", "turn 5", "turn 5", "turn 6"]

    await user.ask("turn 7")
    await expect(user.answer.locator("p")).to_have_text("turn 7")
    assert user.pipeline.engine("thinker").prompt[::2] == ["turn 4", "turn 5", "turn 6", "turn 7"]


async def test_a_message_that_is_too_long_by_itself_costs_no_history(open_playground):
    user = await open_playground(limited_chat())
    await user.ask("first")
    await user.ask("a " * 21)
    await sees(user.alert("This message is too long for the model's context."))
    await user.ask("second")
    assert user.pipeline.engine("thinker").prompt == ["first", "first", "second"]


async def test_a_stopped_response_stays_in_the_conversation_until_clear(open_playground):
    user = await open_playground(limited_chat())
    await user.send("half pause@thinker")
    await sees(user.answer.get_by_text("half"))
    await user.keyboard.press("Escape")
    await user.ask("go on")
    assert user.pipeline.engine("thinker").prompt == ["half pause@thinker", "half", "go on"]

    await user.send("more pause@thinker")
    await sees(user.answer.get_by_text("more"))
    await user.click(user.button("Clear"))
    await expect(user.turns).to_have_count(0)
    await user.ask("anew")
    assert user.pipeline.engine("thinker").prompt == ["anew"]


async def test_a_recording_gets_a_response_and_later_turns_carry_its_transcript(open_playground):
    user = await open_playground(fake_pipelines.manifest(["ear", "thinker"]))
    await user.record()
    assert await user.timed_stages() == ["ear", "thinker"]
    transcript = await user.answer.locator("p").text_content()
    assert float(transcript.removesuffix(" seconds")) > 0
    await expect(user.question).to_have_text(transcript)

    await user.ask("again")
    assert await user.timed_stages() == ["thinker"]
    assert len(user.pipeline.engine("thinker").admitted[-1]["messages"]) == 3
