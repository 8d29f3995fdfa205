"""Manifests of diffusion stages, requests to them, and reference images from plain diffusers."""

import base64
import functools
import io

import numpy as np
import yaml
from PIL import Image

from omnistage_api import API_VERSION
from omnistage_runtime.gateway.native import dispatcher
from tests.support.api import manifests
from tests.support.diffusion import checkpoints

WHOLE = ("encoder denoiser decoder",)
SPLIT = ("encoder", "denoiser", "decoder")
ASKED = {"prompt": "A red fox in the snow.", "width": 96, "height": 64, "num_inference_steps": 3, "seed": 7}


def manifest(model, split=SPLIT, gives="image", **sizing):
    """A stage for each item of `split`, named after its first part. `sizing` has deploy keys by that name."""
    names = [parts.split()[0] for parts in split]
    stages = [
        {
            "stage_id": index,
            "model_stage": names[index],
            "execution_type": "diffusion",
            "parts": parts.split(),
            "input_type": "latents" if index else "prompt",
            "input_sources": [index - 1] if index else [],
        }
        for index, parts in enumerate(split)
    ]
    stages[-1] |= {"final_output": True, "final_output_type": gives}
    entries = [{"stage_id": names.index(name)} | keys for name, keys in sizing.items()]
    spec = {"model": str(model), "servedModelName": "image", "topology": {"stages": stages}}
    spec["deploy"] = {"stages": entries}
    return {"apiVersion": API_VERSION, "kind": "OmniPipeline", "metadata": {"name": "image"}, "spec": spec}


def shipped(name):
    """A file of deploy/ with the tiny model in place of the real one."""
    whole = yaml.safe_load((manifests.ROOT / f"deploy/{name}.yaml").read_text())
    whole["spec"]["model"] = str(checkpoints.path("klein"))
    return whole


def outputs(pipeline, files=(), **params):
    stage_ids = tuple(range(len(pipeline.replicas.graph.stages)))
    legs = dispatcher.stage_calls(stage_ids, ASKED | params)
    return dispatcher.RequestDispatcher(pipeline.replicas, "images", legs, files).outputs()


async def chunks(pipeline, files=(), **params):
    return [output.chunk async for output in outputs(pipeline, files, **params)]


async def images(pipeline, files=(), **params):
    return [each.tensors["image"] for each in await chunks(pipeline, files, **params) if each.tensors]


@functools.cache
def _plain(model, kind):
    import diffusers

    loaded = getattr(diffusers, kind).from_pretrained(str(checkpoints.path(model)))
    if kind == "ModularPipeline":
        loaded.load_components()
        return lambda **given: (loaded(**given, output="images"),)
    loaded.set_progress_bar_config(disable=True)
    return loaded


def plain(model, kind="DiffusionPipeline", **params):
    """What the ordinary pipeline makes in one process, through its own conversion to 8 bits."""
    import torch

    given = {name: value for name, value in (ASKED | params).items() if value is not None}
    generator = torch.Generator().manual_seed(given.pop("seed"))
    return np.asarray(_plain(model, kind)(**given, generator=generator, output_type="pil")[0][0])


def distance(one, other):
    assert one.shape == other.shape
    return np.abs(one.astype(int) - other).max()


def photo(width=96, height=64, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8))


def png(image):
    image.save(file := io.BytesIO(), "png")
    return file.getvalue()


def pixels(answer):
    """Of an image in an answer of the OpenAI client."""
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(answer.b64_json))))
