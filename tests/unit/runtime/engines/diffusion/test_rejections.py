"""What a diffusion stage will not start with, and what it will not pretend to honour."""

import fnmatch
import json
import shutil

import numpy as np
import pytest

from omnistage_api import loader
from omnistage_api.resolved import resolve
from omnistage_runtime.errors import RequestError, StartError
from omnistage_runtime.media import files
from omnistage_runtime.stage import loading as stage_loading
from tests.support.api import manifests
from tests.support.diffusion import checkpoints, diffusion_stages
from tests.support.diffusion.diffusion_stages import WHOLE

pytestmark = pytest.mark.models


def load(manifest, stage_id=0):
    spec = loader.parse(manifest).spec
    return stage_loading.load(resolve(spec).graph, manifests.settings(spec, stage_id, "cpu"), print).engine


def image(width=96, height=64, param="image", role="reference"):
    return files.attach(diffusion_stages.png(diffusion_stages.photo(width, height)), "image", param, role)


REFUSED = {
    "klein": [
        ({"width": 100}, "size", "a multiple of 16, not 100"),
        ({"width": 4096, "height": 2048}, "size", "over this model's 4,194,304 pixels"),
        ({"height": 8192}, "size", "less than or equal to 4096"),
        ({"width": 4096, "height": None}, "size", "both a width and a height"),
        ({"extra": {"seed": 8}}, "seed", "not in extra_params"),
        ({"extra": {"fps": 8}}, "fps", "does not support fps"),
        ({"negative_prompt": "Blurred."}, "negative_prompt", "does not support negative_prompt"),
        ({"guidance_scale": 4}, "guidance_scale", "does not support guidance_scale"),
        ({"flow_shift": 3}, "flow_shift", "does not support flow_shift"),
        ({"bot_task": "think"}, "bot_task", "does not support bot_task"),
        ({"extra": {"latents": [1]}}, "latents", "does not support latents"),
        ({"extra": {"strength": "high"}}, "strength", "valid number"),
        ({"prompt": "a" * 510}, "prompt", "takes 513 tokens, and this model reads 512"),
        ({"files": [image()] * 5}, "image", "takes at most 4 of the 5 images"),
        (
            {"files": [image(), image(param="mask", role="mask")]},
            "mask",
            "takes a prompt, or a prompt and image",
        ),
        ({"files": [image(role="last_frame")]}, "image", "takes no image as a last frame"),
        ({"files": [image(32, 32)]}, None, "Image too small"),
    ],
    "sdxl": [({"files": [image()], "strength": 0.1}, "strength", "No step is left")],
    "z_image": [
        ({"strength": 0.5}, "strength", "does not support strength"),
        ({"negative_prompt": "Blurred."}, "negative_prompt", "needs guidance"),
        ({"guidance_scale": 2, "true_cfg_scale": 3}, "true_cfg_scale", "one scale"),
        ({"files": [image(4112, 16)], "width": None, "height": None}, "image", "as large as the image"),
    ],
}


@pytest.mark.parametrize("model", REFUSED)
async def test_what_the_model_cannot_support_is_rejected_by_name(serve, model):
    pipeline = await serve(diffusion_stages.manifest(checkpoints.path(model)))
    for asked, param, words in REFUSED[model]:
        with pytest.raises(RequestError, match=words) as refusal:
            await diffusion_stages.images(pipeline, **asked)
        assert (refusal.value.status, refusal.value.param) == (400, param)
    neutral = {"prompt": "a" * 509, "guidance_scale": 1, "negative_prompt": ""}
    assert len(await diffusion_stages.images(pipeline, **neutral)) == 1


async def test_a_workflow_that_a_later_stage_lacks_is_rejected(serve):
    pipeline = await serve(
        diffusion_stages.manifest(checkpoints.path("z_image"), denoiser={"workflows": ["text2image"]})
    )
    with pytest.raises(RequestError, match="denoiser does not list the workflow image2image"):
        await diffusion_stages.images(pipeline, [image()])


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"gpu_memory_utilization": 0.5}, "gpu_memory_utilization: unknown field"),
        ({"dtype": "int8"}, "dtype: should be"),
        ({"workflows": ["text2img"]}, "no workflow 'text2img'; did you mean 'text2image'"),
        ({"max_num_seqs": 2}, "only a denoiser has batches"),
        ({"default_sampling_params": {"temperature": 1}}, "default_sampling_params.*temperature"),
        ({"default_sampling_params": {"width": 100}}, "multiple of 16"),
        ({"default_sampling_params": {"seed": 1}}, "seed would never apply"),
    ],
    ids=str,
)
def test_a_wrong_argument_stops_the_stage_by_name(keys, words):
    with pytest.raises(StartError, match=words):
        load(diffusion_stages.manifest(checkpoints.path("z_image"), encoder=keys))


def test_a_video_model_with_no_frame_rate_does_not_start():
    with pytest.raises(StartError, match="names no frame rate"):
        load(diffusion_stages.manifest(checkpoints.path("wan"), gives="video"))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_output_that_is_not_finite_is_no_black_image(value):
    from omnistage_runtime.engines.diffusion import outputs, settings

    made = np.zeros((2, 8, 8, 3), np.float32)
    made[1, 2, 3] = value
    with pytest.raises(RequestError, match="not finite"):
        outputs.to_pixels(made, settings.GenerationSettings())


def test_a_pipeline_with_no_blocks_rejects_a_split():
    with pytest.raises(StartError, match="StableDiffusionPipeline has no modular blocks to split"):
        load(diffusion_stages.manifest(checkpoints.path("stable_diffusion")))


@pytest.mark.parametrize(
    ("lost", "words"),
    [
        ("model_index.json", "has no model_index.json"),
        ("transformer/diffusion_pytorch_model.safetensors", "cannot be loaded.*diffusion_pytorch_model"),
    ],
)
def test_a_missing_file_is_named(tmp_path, lost, words):
    folder = shutil.copytree(checkpoints.path("z_image"), tmp_path / "model")
    (folder / lost).unlink()
    with pytest.raises(StartError, match=words):
        load(diffusion_stages.manifest(folder, WHOLE))


# As published repositories have them: sharded, and again in other precisions and formats.
HUB = {
    "text_encoder/model-00001-of-00002.safetensors": "encoder",
    "transformer/diffusion_pytorch_model.safetensors": "denoiser",
    "vae/diffusion_pytorch_model.safetensors": "decoder",
    "vae/diffusion_pytorch_model.fp16.safetensors": None,
    "vae/diffusion_pytorch_model.bin": None,
    "flux-2-klein-4b.safetensors": None,
}


@pytest.mark.parametrize("part", diffusion_stages.SPLIT)
def test_a_part_downloads_only_its_own_weights(monkeypatch, tmp_path, part):
    source, asked = checkpoints.path("klein"), []

    def download(model, revision, patterns, report):
        asked.extend(patterns)
        for file in source.rglob("*.*"):
            if any(fnmatch.fnmatch(file.relative_to(source), each) for each in patterns):
                (tmp_path / file.relative_to(source)).parent.mkdir(exist_ok=True)
                shutil.copy(file, tmp_path / file.relative_to(source))
        return tmp_path

    monkeypatch.setattr("omnistage_runtime.hub.download", download)
    manifest = diffusion_stages.shipped("image")
    manifest["spec"]["model"] = "example/klein"
    load(manifest, diffusion_stages.SPLIT.index(part))
    assert [HUB[file] for file in HUB if any(fnmatch.fnmatch(file, each) for each in asked)] == [part]


async def test_a_modular_index_cannot_send_a_stage_to_another_repository(serve, tmp_path):
    folder = shutil.copytree(checkpoints.path("z_image"), tmp_path / "model")
    index = json.loads((folder / "model_index.json").read_text())
    (folder / "model_index.json").unlink()
    for name, entry in index.items():
        if isinstance(entry, list):
            elsewhere = {"pretrained_model_name_or_path": str(tmp_path / "absent"), "subfolder": name}
            entry.append(elsewhere | {"type_hint": entry[:]})
    index |= {"_class_name": "ZImageModularPipeline", "_blocks_class_name": "ZImageAutoBlocks"}
    (folder / "modular_model_index.json").write_text(json.dumps(index))
    (made,) = await diffusion_stages.images(await serve(diffusion_stages.manifest(folder)))
    assert diffusion_stages.distance(made, diffusion_stages.plain("z_image", guidance_scale=0)) == 0
