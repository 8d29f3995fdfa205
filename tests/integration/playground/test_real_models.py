"""The playground under `omnistage run`, with real engines: vLLM-Omni's tiny checkpoints, and voice.yaml."""

import contextlib
import json

import pytest
from playwright.async_api import expect

from hack import paths
from tests.support.gateway.playground_user import MARKS, photo, sees
from tests.support.runtime import commands
from tests.support.vllm_omni import servers, upstream

pytestmark = [pytest.mark.timeout(900), *MARKS, pytest.mark.processes, pytest.mark.slow]

START_SECONDS = 600


@contextlib.contextmanager
def serving(folder, manifest, **env):
    """Yields the playground's URL."""
    with commands.run(folder, manifest, "--platform=cpu", **env) as command:
        yield command.url(START_SECONDS).removesuffix("v1")
        command.process.terminate()
        assert command.finish() == 0


def serving_tiny(folder, name):
    (folder / "manifest.json").write_text(json.dumps(servers.manifest(name)))
    return serving(folder, "manifest.json", **upstream.environment(HOME=str(folder)))


async def send_pasted(user, text):
    count = await user.turns.count()
    await user.paste(text)
    await user.keyboard.press("Enter")
    await expect(user.turns).to_have_count(count + 1)
    await user.ended()


@pytest.mark.upstream
async def test_qwen3_tts_speaks(browse, tmp_path):
    with serving_tiny(tmp_path, "qwen3_tts") as url:
        user = await browse(url)
        await expect(user.page.get_by_role("listitem")).to_have_text(["qwen3_tts", "code2wav"])
        await user.type(user.page.get_by_label("Instructions"), "cheerful")
        await user.ask("Hello there.")
        await sees(user.answer.get_by_text("First audio after"))
        assert await user.page.evaluate("played.length") > 1
        assert await user.played_seconds() == pytest.approx(3.2, abs=0.1)
        assert await user.decoded("audio", "duration") == pytest.approx(3.2, abs=0.1)


@pytest.mark.upstream
async def test_qwen3_omni_hears_speaks_and_drops_old_turns(browse, tmp_path):
    with serving_tiny(tmp_path, "qwen3_omni") as url:
        user = await browse(url)
        await user.record()
        # vLLM-Omni sometimes ends a request before it has the last stage's metrics.
        assert (await user.timed_stages())[:2] == ["thinker", "talker"]
        assert len(await user.answer.locator("p").first.text_content()) == 12
        assert await user.played_seconds() == pytest.approx(1.9, abs=0.1)

        await user.click(user.page.get_by_label("Answer aloud"))
        # A letter is a token, and the context has 2,048.
        for letter in "ab":
            await send_pasted(user, letter * 1200)
            assert await user.timed_stages() == ["thinker"]
        await sees(user.answer.get_by_text("the oldest 2 turns had to be dropped"))


@pytest.mark.upstream
async def test_hunyuan_image3_generates_and_edits(browse, tmp_path):
    with serving_tiny(tmp_path, "hunyuan_image3") as url:
        user = await browse(url)
        await user.type(user.page.get_by_label("Size"), "64x64")
        await user.ask("a red fox")
        assert await user.timed_stages() == ["AR", "dit"]
        assert await user.decoded("img", "naturalWidth") == 64
        await user.attach(photo())
        await user.ask("add a hat")
        assert await user.timed_stages() == ["AR", "dit"]
        assert await user.decoded("img", "naturalWidth") == 64


@pytest.mark.upstream
async def test_minimax_h3_generates_a_video(browse, tmp_path):
    with serving_tiny(tmp_path, "minimax_h3") as url:
        user = await browse(url)
        await user.type(user.page.get_by_label("Size"), "64x64")
        await user.type(user.page.get_by_label("Seconds"), "4")
        await user.ask("A fox.")
        assert await user.timed_stages() == ["encoder", "dit"]
        assert await user.decoded("video", "videoWidth") == 64


@pytest.mark.models
async def test_the_voice_pipeline_continues_past_its_context(browse, tmp_path):
    with serving(tmp_path, paths.ROOT / "deploy" / "voice.yaml") as url:
        user = await browse(url)
        await user.click(user.page.get_by_label("Answer aloud"))
        # The context has 1,024 tokens.
        for word in ("moon", "sun"):
            await send_pasted(user, f"{word} " * 600 + "Say hello.")
            assert await user.timed_stages() == ["thinker"]
        await sees(user.answer.get_by_text("the oldest turn had to be dropped"))
