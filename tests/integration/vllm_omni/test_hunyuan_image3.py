"""Tiny HunyuanImage-3 on real vLLM-Omni.

Without the AR stage's KV cache the DiT computes its own, so a right picture does not show that the cache
arrived. The DiT's log does, and the picture then shows that its values were right.
"""

import base64
import io
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

from omnistage_api.contract.cell_member import CONNECTOR
from tests.support.vllm_omni import servers
from tests.support.vllm_omni.hunyuan_requests import THINK, THOUGHT, generate, pixels, reused

pytestmark = [pytest.mark.upstream, pytest.mark.processes, pytest.mark.slow]
UNGUIDED = THINK | {"bot_task": "think_recaption", "guidance_scale": 1}
ROUNDING = 1
"""The mean difference between pixels, out of 255, that another order of bfloat16 sums may cause."""


def noise(seed):
    pixels = np.random.default_rng(seed).integers(256, size=(64, 64, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def edit(cell, picture):
    file, extra = ("in.png", picture, "image/png"), {"seed": 7, "sys_type": "custom"} | THINK
    return pixels(
        cell.client.images.edit(
            model=cell.model, image=file, prompt="add a hat", size="64x64", extra_body=extra
        )
    )


def chat(cell, content):
    messages = [{"role": "user", "content": content}]
    return cell.client.chat.completions.create(model=cell.model, messages=messages, modalities=["text"])


def difference(one, other):
    return np.abs(one - other).mean()


class Run(NamedTuple):
    pictures: dict[str, np.ndarray]
    reused: list[int]
    """For each request that came with a KV cache, the tokens that the DiT took from it."""


def draw(cell):
    pictures = {
        "fox": generate(cell, "a red fox", THINK),
        "hen": generate(cell, "a big hen", THINK),
        "unguided": generate(cell, "a red fox", UNGUIDED),
        "edit": edit(cell, noise(1)),
        "other edit": edit(cell, noise(2)),
    }
    return Run(pictures, reused(cell))


RECAPTION = len("FOX") + len(["</think>", "<recaption>"])
INPUT_PICTURE = 16 * 16 + 4 * 4 + 6  # from the VAE, from the vision model, and tags
PREFIXES = [THOUGHT, THOUGHT, THOUGHT + RECAPTION, THOUGHT + INPUT_PICTURE, THOUGHT + INPUT_PICTURE]


def manifest(*changes):
    """With each of `changes` applied to a stage, in order."""
    document = servers.manifest("hunyuan_image3")
    for stage, change in zip(document["spec"]["deploy"]["stages"], changes, strict=False):
        stage |= change
    return document


def one_stage(pipeline, base, stage_id):
    document = manifest()
    deploy = document["spec"]["deploy"]
    deploy |= {"base_config": base, "stages": [deploy["stages"][stage_id] | {"stage_id": 0}]}
    document["spec"]["pipeline"] = pipeline
    return document


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    with servers.cell(manifest(), layout="SinglePod", folder=tmp_path_factory.mktemp("whole")) as cell:
        return draw(cell)


def test_one_server_draws_from_the_cache_of_each_prompt_and_input_picture(whole):
    assert whole.reused == PREFIXES
    assert {picture.shape for picture in whole.pictures.values()} == {(64, 64, 3)}
    for one, other in [("fox", "hen"), ("fox", "unguided"), ("edit", "other edit")]:
        assert difference(whole.pictures[one], whole.pictures[other]) > 4 * ROUNDING


def test_two_members_draw_what_one_server_draws(whole, tmp_path):
    with servers.cell(manifest(), layout="PerStage", folder=tmp_path) as cell:
        split = draw(cell)
        assert chat(cell, "Ready?").choices[0].message.content.startswith("YES")
        assert f"{CONNECTOR}: stage 0 sends from" in cell.logs()[0]
    assert split.reused == PREFIXES
    np.testing.assert_equal(split.pictures, whole.pictures)


def test_the_cache_holds_what_the_dit_computes_when_none_is_sent(whole, tmp_path):
    silent = {"omni_kv_config": {"need_send_cache": False}}
    impatient = {"omni_kv_config": {"need_recv_cache": True, "recv_timeout": 0.1}}
    with servers.cell(manifest(silent, impatient), layout="SinglePod", folder=tmp_path) as cell:
        recomputed = draw(cell)
    assert recomputed.reused == []
    # Not the edits: to encode their input, the DiT draws from the generator that then makes the noise.
    for name in ("fox", "hen", "unguided"):
        assert difference(recomputed.pictures[name], whole.pictures[name]) < ROUNDING


def test_the_dit_alone_draws_and_edits(tmp_path):
    document = one_stage("hunyuan_image3_dit_only", "hunyuan_image3_dit.yaml", 1)
    with servers.cell(document, layout="SinglePod", folder=tmp_path) as cell:
        alone = draw(cell)
    for one, other in [("fox", "hen"), ("edit", "other edit")]:
        assert difference(alone.pictures[one], alone.pictures[other]) > 4 * ROUNDING


def test_the_ar_stage_alone_answers_text_and_pictures(tmp_path):
    url = f"data:image/png;base64,{base64.b64encode(noise(1)).decode()}"
    # Upstream does not say where in the prompt the picture goes, so the text must.
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "<img>A fox?"}]
    document = one_stage("hunyuan_image3_i2t", "hunyuan_image3_ar.yaml", 0)
    with servers.cell(document, layout="SinglePod", folder=tmp_path) as cell:
        blind, seeing = chat(cell, "A fox?"), chat(cell, parts)
    assert blind.choices[0].message.content == seeing.choices[0].message.content == "YES"
    assert seeing.usage.prompt_tokens - blind.usage.prompt_tokens == INPUT_PICTURE
