"""The playground's error messages: they are visible, name the page's controls, and lose no typed text."""

import pytest
from playwright.async_api import expect

from tests.doubles import pictures
from tests.support.gateway.playground_user import MARKS, PHONE, sees
from tests.support.runtime import fake_pipelines

pytestmark = MARKS


async def rejection_of_a_long_text(open_playground, **options):
    user = await open_playground(fake_pipelines.manifest(["relay", "voice"]), **options)
    await user.paste("word " * 4500)
    await user.keyboard.press("Enter")
    return user.page.get_by_role("alert")


@pytest.mark.parametrize("viewport", [{"width": 1280, "height": 720}, PHONE], ids=["desktop", "phone"])
async def test_the_error_for_a_long_text_is_on_the_screen(open_playground, viewport):
    await sees(await rejection_of_a_long_text(open_playground, viewport=viewport))


async def test_a_text_that_is_too_long_is_offered_for_editing_and_not_for_sending_again(open_playground):
    page = (await rejection_of_a_long_text(open_playground)).page
    await sees(page.get_by_role("button", name="Edit"))
    await expect(page.get_by_role("button", name="Send again")).to_have_count(0)
    request = await page.get_by_role("group", name="Request").bounding_box()
    assert request["height"] < page.viewport_size["height"] / 2


async def test_an_error_names_a_control_and_no_field_of_the_api(open_playground):
    alert = await rejection_of_a_long_text(open_playground)
    await expect(alert).to_have_text("The text is too long: it may have at most 20,000 characters.")

    user = await open_playground(pictures.manifest("video"))
    await user.type(user.page.get_by_label("Seconds"), "ten")
    await user.send("a cat")
    await sees(user.alert("The number of seconds is not valid"))


async def test_an_error_comes_into_view_though_the_user_has_scrolled_up(open_playground):
    user = await open_playground(fake_pipelines.manifest(["thinker"]), viewport=PHONE)
    await user.paste("word " * 300 + "pause@thinker fail@thinker")
    await user.keyboard.press("Enter")
    await expect(user.answer).to_contain_text("word " * 299)
    await sees(user.page.get_by_role("progressbar"))
    await user.page.mouse.move(100, 250)
    await user.page.mouse.wheel(0, -10_000)
    await sees(user.page.get_by_role("list", name="Stages of the pipeline"))
    user.pipeline.engine("thinker").resume.set()
    await sees(user.alert("The stage thinker failed"))


async def test_a_failed_request_can_be_sent_again_or_edited(open_playground):
    user = await open_playground(fake_pipelines.manifest(), without=["voice"])
    await user.ask("hello")
    await sees(user.alert("voice"))
    await expect(user.box).to_have_value("")

    await user.pipeline.add("voice")
    await user.click(user.button("Send again"), count=2)
    assert await user.timed_stages() == ["thinker", "relay", "voice"]
    await expect(user.turns).to_have_count(2)

    await user.button("Edit").click()
    await user.keyboard.type(" there")
    await expect(user.box).to_have_value("hello there")


async def test_a_stream_that_is_cut_short_is_an_error(open_playground):
    cut_short = 'data: {"choices": [{"delta": {"content": "half"}}]}\n\n'
    routes = {"**/completions": lambda route: route.fulfill(body=cut_short)}
    user = await open_playground(fake_pipelines.manifest(["thinker"]), routes=routes)
    await user.ask("hello")
    await sees(user.alert("broke before the answer was complete"))


async def test_the_page_works_without_its_health_check(open_playground):
    user = await open_playground(
        fake_pipelines.manifest(["thinker"]), routes={"**/health": lambda route: route.abort()}
    )
    await sees(user.page.get_by_text("The state of the stages is unknown"))
    await user.ask("hello")
    assert await user.timed_stages() == ["thinker"]


async def test_the_page_waits_for_a_gateway_that_cannot_be_reached(open_playground):
    user = await open_playground(
        fake_pipelines.manifest(["thinker"]), routes={"**/models": lambda route: route.abort()}
    )
    await sees(user.alert("The gateway cannot be reached. The page keeps trying."))
    await user.page.unroute("**/models")
    await sees(user.box)
    await expect(user.page.get_by_role("alert")).to_have_count(0)
