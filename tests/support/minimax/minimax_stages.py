"""Requests to MiniMax-H3's stages, and reference outputs from plain diffusers."""

import functools

import numpy as np

from omnistage_runtime.gateway.native import dispatcher
from omnistage_runtime.media import files
from tests.support.media import samples

ALL = ["t2va", "fl2va", "ref2va"]
ASKED = {"prompt": "<Picture 1> sings.", "num_frames": 124, "num_inference_steps": 3, "seed": 7}
RATE = 32_000


def lossless(count, fps, seed, **options):
    """At the tiny model's own size, so that diffusers' decoder and ours have nothing to differ on."""
    frames = samples.noise(count, 32, 64, 3, seed=seed)
    return samples.movie(frames, "mov", "png", fps=fps, pix_fmt="rgb24", rate=RATE, **options)


@functools.cache
def media():
    return {
        "face.png": samples.still(samples.noise(45, 70, 3, seed=1)),
        "dance.mov": lossless(45, 30, 2, sound=samples.tone(1.5, RATE, (300, 500))),
        "voice.wav": samples.recording(samples.tone(6, RATE), rate=RATE),
        "silent.mov": lossless(66, 12, 3),
        "room.png": samples.still(samples.noise(90, 50, 3, seed=4)),
    }


def attach(name, param="input_references", role="reference"):
    return files.attach(media()[name], None, param, role)


async def outputs(pipeline, given=(), **params):
    stage_ids = tuple(range(len(pipeline.replicas.graph.stages)))
    asked = {name: value for name, value in (ASKED | params).items() if value is not None}
    served = dispatcher.RequestDispatcher(
        pipeline.replicas, "videos", dispatcher.stage_calls(stage_ids, asked), given
    )
    return [output.chunk async for output in served.outputs()]


def joined(chunks, name):
    return np.concatenate([chunk.tensors[name] for chunk in chunks if name in chunk.tensors])


def plain(checkpoint, folder, references=(), shifts=(), **inputs):
    """Frames and sound from one process. It reads the files, and makes 8 bits, by diffusers' own code."""
    import diffusers
    import torch
    from diffusers.modular_pipelines import minimax_h3 as h3

    for name, data in media().items():
        (folder / name).write_bytes(data)
    kinds = {
        "png": h3.MiniMaxH3ImageReference,
        "mov": h3.MiniMaxH3VideoReference,
        "wav": h3.MiniMaxH3AudioReference,
    }
    given = ASKED | inputs
    given["references"] = [kinds[name[-3:]].from_file(folder / name) for name in references] or None
    for name in given.keys() & {"image", "last_image"}:
        given[name] = diffusers.utils.load_image(str(folder / given[name]))
    pipeline = diffusers.ModularPipeline.from_pretrained(str(checkpoint))
    pipeline.load_components(dtype=torch.float32)
    for scheduler, shift in zip((pipeline.scheduler, pipeline.audio_scheduler), shifts, strict=False):
        scheduler.set_shift(shift)
    generator = torch.Generator().manual_seed(given.pop("seed"))
    made = pipeline(**given, generator=generator, output_type="pil", output=["videos", "audio"])
    return np.stack(made["videos"][0]), made["audio"][0].numpy()
