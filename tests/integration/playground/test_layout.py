"""What the page shows on screens of each size, and what it tells a screen reader."""

import io

import pytest
from PIL import Image
from playwright.async_api import expect

from tests.support.gateway.playground_user import MARKS, PHONE, sees
from tests.support.runtime import fake_pipelines

pytestmark = MARKS


@pytest.mark.parametrize(
    "viewport", [{"width": 1280, "height": 720}, {"width": 360, "height": 740}], ids=["desktop", "phone"]
)
async def test_the_first_screen_says_what_the_page_and_its_chips_are(open_playground, viewport):
    user = await open_playground(fake_pipelines.manifest(), viewport=viewport)
    await sees(user.page.get_by_role("heading", name="Omnistage playground doubles"))
    await sees(user.page.get_by_text("What you send here runs on the pipeline's own models"))
    await sees(user.page.get_by_role("heading", name="Stages of the pipeline"))
    await sees(stages := user.page.get_by_role("list", name="Stages of the pipeline"))
    await expect(stages.get_by_role("listitem")).to_have_text(["ear", "thinker", "relay", "voice"])
    await sees(user.page.get_by_text("All stages are ready."))

    await user.click(user.button("Why is the sky blue?"))
    await sees(user.answer.get_by_text("Why is the sky blue?"))


async def test_the_stages_follow_the_pipeline_s_health(open_playground):
    user = await open_playground(fake_pipelines.manifest(), without=["voice"])
    await sees(user.page.get_by_text("voice (down)"))
    await user.pipeline.add("voice")
    await sees(user.page.get_by_text("All stages are ready."))
    await expect(user.page.get_by_role("listitem").last).to_have_text("voice")


async def test_opening_the_page_does_not_wake_a_pipeline(open_playground):
    user = await open_playground(fake_pipelines.manifest(["voice"]), without=["voice"])
    user.pipeline.sleep()
    await user.page.reload()
    await sees(user.page.get_by_text("voice (asleep)"))
    await sees(user.page.get_by_text("Your first request starts it"))
    assert {url for url in user.requests if "/v1/" in url} == {f"{user.url}v1/models"}


async def test_a_response_and_its_times_fit_a_phone(open_playground):
    manifest = fake_pipelines.manifest()
    manifest["spec"]["topology"]["stages"][2]["model_stage"] = "acoustic_model_of_the_voice"
    user = await open_playground(manifest, viewport=PHONE)
    await user.ask("x" * 60)
    card = await user.answer.bounding_box()
    for part in await user.answer.locator("p, audio, a, table").all():
        box = await part.bounding_box()
        assert box["x"] + box["width"] <= card["x"] + card["width"]
    widths = await user.page.locator("html, main").evaluate_all("all => all.map((part) => part.scrollWidth)")
    assert widths == [PHONE["width"]] * 2
    await sees(user.answer.get_by_role("table"))
    await sees(user.button("Send"))


async def test_it_follows_the_system_s_colours(open_playground):
    user = await open_playground(fake_pipelines.manifest(["thinker"]))
    for scheme, is_bright in [("light", True), ("dark", False)]:
        await user.page.emulate_media(color_scheme=scheme)
        picture = Image.open(io.BytesIO(await user.page.screenshot()))
        assert (picture.convert("L").resize((1, 1)).getpixel((0, 0)) > 128) is is_bright


async def test_a_screen_reader_gets_a_response_once_and_never_over_its_audio(open_playground):
    user = await open_playground(fake_pipelines.manifest())
    status = user.page.get_by_role("status")
    await user.click(aloud := user.page.get_by_label("Answer aloud"))
    await user.send("half pause@thinker rest")
    await sees(user.answer.get_by_text("half"))
    await expect(status).to_have_text("Waiting for the answer.")
    user.pipeline.engine("thinker").resume.set()
    await expect(status).to_have_text("half pause@thinker rest")

    await user.click(aloud)
    await user.ask("spoken")
    await expect(status).to_be_empty()
    await expect(user.turns.last).to_match_aria_snapshot("""
        - group "Request":
          - paragraph: spoken
        - group "Answer":
          - paragraph: spoken
          - link "Save spoken.wav"
          - table "Each stage's time"
    """)
