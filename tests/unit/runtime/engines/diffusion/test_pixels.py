"""Stages give the pixels of the ordinary diffusers pipeline, however they are split."""

import shutil

import numpy as np
import pytest
from PIL import Image

from omnistage_runtime.media import files
from tests.support.diffusion import checkpoints, diffusion_stages
from tests.support.diffusion.diffusion_stages import SPLIT, WHOLE, distance, images, plain

pytestmark = pytest.mark.models


def attached(image, param="image", role="reference"):
    return files.attach(diffusion_stages.png(image), "image", param, role)


@pytest.mark.parametrize("split", [WHOLE, SPLIT, ("encoder denoiser", "decoder")], ids="|".join)
async def test_text_and_edits_give_the_pixels_of_the_plain_pipeline(serve, split):
    pipeline = await serve(diffusion_stages.manifest(checkpoints.path("klein"), split))
    (made,) = await images(pipeline)
    assert distance(made, plain("klein")) == 0
    photos = [diffusion_stages.photo(), diffusion_stages.photo(70, 100, seed=1)]
    (edited,) = await images(pipeline, [*map(attached, photos)], width=None, height=None)
    assert distance(edited, plain("klein", image=photos, width=None, height=None)) == 0


@pytest.mark.parametrize(
    "change",
    [
        {"prompt": "A red fox in the rain."},
        {"seed": 8},
        {"num_inference_steps": 2},
        {"image": diffusion_stages.photo()},
    ],
    ids=lambda change: next(iter(change)),
)
def test_the_tiny_model_heeds_each_input(change):
    assert distance(plain("klein"), plain("klein", **change)) > 3


async def test_guidance_is_each_requests_own(serve):
    pipeline = await serve(diffusion_stages.manifest(checkpoints.path("klein_base")))
    for asked in ({"guidance_scale": 9.0}, {}, {"guidance_scale": 1.0}):
        assert distance((await images(pipeline, **asked))[0], plain("klein_base", **asked)) == 0


async def test_noise_that_the_encoder_draws_is_accounted_for_in_the_denoiser(serve):
    pipeline = await serve(
        diffusion_stages.manifest(checkpoints.path("z_image"), denoiser={"max_num_seqs": 1})
    )
    made = await images(pipeline, [attached(diffusion_stages.photo())], n=2, strength=0.7)
    edit = {"image": diffusion_stages.photo(), "strength": 0.7, "guidance_scale": 0}
    expected = [plain("z_image", "ZImageImg2ImgPipeline", **edit, seed=seed) for seed in (7, 8)]
    assert list(map(distance, made, expected)) == [0, 0]

    guided = {"guidance_scale": 3.0, "negative_prompt": "Blurred."}
    # The plain pipeline puts both conditions in one batch.
    assert distance((await images(pipeline, **guided))[0], plain("z_image", **guided)) <= 1


async def test_an_image_family_needs_no_row_of_its_own(serve):
    pipeline = await serve(diffusion_stages.manifest(checkpoints.path("sdxl")))
    photo, mask = diffusion_stages.photo(), diffusion_stages.photo(seed=1).convert("L")
    asked = {"guidance_scale": 5.0, "negative_prompt": "Blurred."}
    assert distance((await images(pipeline, **asked))[0], plain("sdxl", **asked)) <= 1
    assert distance((await images(pipeline, guidance_scale=0))[0], plain("sdxl", guidance_scale=0)) == 0

    asked["strength"] = 0.7
    (made,) = await images(pipeline, [attached(photo)], **asked)
    expected = plain("sdxl", "AutoPipelineForImage2Image", image=photo, width=None, height=None, **asked)
    assert distance(made, expected) <= 1

    # Here the blocks draw their noise in another order than the ordinary pipeline does.
    (made,) = await images(pipeline, [attached(photo), attached(mask, "mask_image", "mask")], strength=0.7)
    assert distance(made, plain("sdxl", "ModularPipeline", image=photo, mask_image=mask, strength=0.7)) == 0


async def test_a_video_family_needs_no_row_of_its_own(serve):
    defaults = {"default_sampling_params": {"fps": 16, "num_frames": 5}}
    pipeline = await serve(
        diffusion_stages.manifest(checkpoints.path("wan"), gives="video", encoder=defaults)
    )
    made = (await diffusion_stages.chunks(pipeline))[-1]
    expected = plain("wan", num_frames=5, max_sequence_length=512)
    assert (made.meta, distance(made.tensors["frames"], expected)) == ({"fps": 16}, 0)
    assert (
        distance((await diffusion_stages.chunks(pipeline, flow_shift=5))[-1].tensors["frames"], expected) > 3
    )


async def test_a_pipeline_with_no_blocks_runs_whole(serve):
    pipeline = await serve(diffusion_stages.manifest(checkpoints.path("stable_diffusion"), WHOLE))
    asked = {"negative_prompt": "Blurred.", "guidance_scale": 5.0}
    *progress, first, second = await diffusion_stages.chunks(pipeline, n=2, **asked)
    assert [round(each.meta["progress"] * 6) for each in progress] == [1, 2, 3, 4, 5, 6]
    assert distance(first.tensors["image"], plain("stable_diffusion", **asked)) == 0
    assert distance(second.tensors["image"], plain("stable_diffusion", **asked, seed=8)) == 0


async def test_both_kinds_of_mask_repaint_the_same_area(serve):
    pipeline = await serve(diffusion_stages.manifest(checkpoints.path("inpainting"), WHOLE))
    area = np.zeros((64, 96), np.uint8)
    area[:, :48] = 255
    white, transparent = Image.fromarray(area), diffusion_stages.photo()
    transparent.putalpha(Image.fromarray(255 - area))
    expected = plain("inpainting", image=diffusion_stages.photo(), mask_image=white)
    for mask in (attached(transparent, "mask", "mask"), attached(white, "mask_image", "mask")):
        assert (
            distance((await images(pipeline, [attached(diffusion_stages.photo()), mask]))[0], expected) == 0
        )


async def test_each_part_needs_only_its_own_weights(serve, tmp_path):
    manifest = diffusion_stages.shipped("image")
    own = {"encoder": "text_encoder", "denoiser": "transformer", "decoder": "vae"}
    for stage in manifest["spec"]["topology"]["stages"]:
        folder = shutil.copytree(checkpoints.path("klein"), tmp_path / stage["model_stage"])
        for file in folder.glob("*/*.safetensors"):
            if file.parent.name != own[folder.name]:
                file.unlink()
        stage["model"] = str(folder)
    assert len(list(tmp_path.rglob("*.safetensors"))) == 3
    (made,) = await images(await serve(manifest), num_inference_steps=None)
    assert distance(made, plain("klein", num_inference_steps=4)) == 0


async def test_each_part_has_its_own_dtype(serve):
    manifest = diffusion_stages.manifest(
        checkpoints.path("klein"), encoder={"dtype": "float32"}, decoder={"dtype": "auto"}
    )
    manifest["spec"]["deploy"]["dtype"] = "bfloat16"
    pipeline = await serve(manifest)
    types = [str(pipeline.engine(name).model.pipeline.dtype) for name in SPLIT]
    assert types == ["torch.float32", "torch.bfloat16", "torch.float32"]
    (made,) = await images(pipeline)
    # In bfloat16 a seed gives other noise, so these are not the pixels of float32.
    (again,) = await images(pipeline)
    (other,) = await images(pipeline, prompt="A boat.")
    assert distance(made, again) == 0 < distance(made, other)
