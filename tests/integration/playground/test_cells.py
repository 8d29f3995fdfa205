"""The playground in front of cells, with doubles of vLLM-Omni."""

import json

import pytest
import pytest_asyncio
from playwright.async_api import expect

from omnistage_api import catalogue, loader
from omnistage_api.resolved import resolve
from omnistage_runtime.gateway.common.options import GatewayOptions
from tests.doubles import upstream_responses
from tests.support.gateway.playground_user import MARKS, photo, sees
from tests.support.runtime import commands, fake_heads
from tests.support.vllm_omni import fake_cells

pytestmark = MARKS


@pytest_asyncio.fixture(loop_scope="module")
async def open_cell_playground(browse, cleanup):
    """Opens the playground of one of the catalogue's pipelines."""

    async def open_cell_playground(pipeline):
        proxy_servers, server = fake_heads.ProxyServers(), upstream_responses.Server()
        cleanup.push_async_callback(proxy_servers.close)
        graph = resolve(loader.parse(fake_cells.manifest("org/omni", pipeline)).spec).graph
        cell = await proxy_servers.cell("a", middleware=lambda _: server.app)
        gateway = proxy_servers.gateway(cell, stages=graph.stages, options=GatewayOptions(playground=True))
        return await browse(f"{gateway.url}/", server)

    return open_cell_playground


@pytest.mark.processes
async def test_run_offers_the_playground_of_a_cell(browse, tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps(fake_cells.manifest(tmp_path)))
    env = fake_cells.Cell(tmp_path).env
    with commands.run(
        tmp_path, "manifest.json", "--platform=cuda", CUDA_VISIBLE_DEVICES="0", **env
    ) as command:
        user = await browse(command.url().removesuffix("v1"))
        await expect(user.page.get_by_role("listitem")).to_have_text(["qwen3_tts", "code2wav"])
        await sees(user.page.get_by_text("All stages are ready."))
        await user.ask("Hello")
        assert await user.decoded("audio", "duration") == pytest.approx(0.5, abs=0.01)
        assert f"Try it in a browser at {user.url}\n" in command.output


async def test_speech_has_the_chosen_voice_and_the_model_s_sample_rate(open_cell_playground):
    user = await open_cell_playground("qwen3_tts")
    voice = user.page.get_by_label("Voice")
    await expect(voice.get_by_role("option")).to_have_text(upstream_responses.VOICES)
    await user.ask("one two three")
    assert await user.played_seconds() == pytest.approx(0.3, abs=0.001)
    assert await user.decoded("audio", "duration") == pytest.approx(0.3, abs=0.001)

    for key in ("Tab", "v", "Tab"):
        await user.keyboard.press(key)
    await user.keyboard.type("cheerful")
    await user.ask("four")
    first, second = user.pipeline.requests
    assert first.keys().isdisjoint({"voice", "instructions"})
    assert (second["voice"], second["instructions"]) == ("vivian", "cheerful")


async def test_chat_takes_and_gives_audio(open_cell_playground):
    user = await open_cell_playground("qwen3_omni_moe")
    await user.type(user.box, "hear this")
    await user.record()
    assert await user.timed_stages() == ["thinker", "talker", "code2wav"]
    await expect(user.answer.locator("p")).to_have_text("hear this audio")
    await sees(user.answer.get_by_role("row", name="talker 250 ms 1.50 s 3"))
    assert await user.played_seconds() == pytest.approx(0.3, abs=0.001)

    await user.click(user.page.get_by_label("Answer aloud"))
    await user.ask("quietly")
    assert await user.timed_stages() == ["thinker"]
    recorded, _, _ = user.pipeline.requests[-1]["messages"]
    assert [part["type"] for part in recorded["content"]] == ["text", "input_audio"]


async def test_a_long_conversation_continues(open_cell_playground):
    user = await open_cell_playground("qwen3_omni_moe")
    await user.ask("a " * 9)
    await user.ask("b c d")
    await expect(user.answer.locator("p").first).to_have_text("b c d")
    await sees(user.answer.get_by_text("the oldest turn had to be dropped"))


async def test_hunyuan_image3_generates_and_edits_with_its_prompt_template(open_cell_playground):
    user = await open_cell_playground("hunyuan_image_3_moe")
    await user.type(user.page.get_by_label("Size"), "96x64")
    await user.ask("a cat")
    assert await user.timed_stages() == ["AR", "dit"]
    assert await user.decoded("img", "naturalWidth") == 96

    await user.attach(photo())
    await user.ask("add a hat")
    assert await user.decoded("img", "naturalWidth") == 96
    assert user.pipeline.requests[-1]["image"] == ["photo.png"]
    assert [request["bot_task"] for request in user.pipeline.requests] == ["think", "think"]

    await user.click(user.page.get_by_label("Size"), count=3)
    await user.keyboard.type("90x64")
    await user.ask("a dog")
    await sees(user.alert("The width must be a multiple of 16."))


async def test_no_other_image_model_gets_hunyuan_image3_s_prompt_template(open_cell_playground):
    user = await open_cell_playground("bagel")
    await user.ask("a cat")
    assert "bot_task" not in user.pipeline.requests[0]

    # The page knows the model by this stage.
    pipelines = catalogue.current().pipelines
    named = {name for name in pipelines for stage in pipelines[name].stages if stage.model_stage == "AR"}
    assert named == {"hunyuan_image_3_moe", "hunyuan_image3_ar"}
