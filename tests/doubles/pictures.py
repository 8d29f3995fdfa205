"""Image and video engines with no model, and manifests of them: `reader`, then `painter` or `filmer`.

The words of the prompt are cues, as for `tests.doubles.engines`. The last stage obeys them at progress 0.5,
and knows these too:

    queue@NAME      wait for `resume` at progress 0
    short@NAME      give one image too few, or no frames
    halt@NAME       wait for `resume` after the first frames
"""

import numpy as np

from omnistage_runtime.chunks import Chunk
from omnistage_runtime.errors import BusyError, RequestError
from tests.doubles import engines
from tests.support.runtime import fake_pipelines

WIDTH, HEIGHT, FPS, RATE = 64, 48, 8, 16_000
LAST = {"image": "painter", "video": "filmer"}


def manifest(gives, **sizing):
    """`gives` is "image" or "video". Other keywords are a stage's name, with its keys under `deploy`."""
    names = ["reader", LAST[gives]]
    stages = [
        {
            "stage_id": index,
            "model_stage": name,
            "execution_type": "diffusion",
            "engine": f"tests.doubles.pictures.{name.title()}",
        }
        for index, name in enumerate(names)
    ]
    stages[0] |= {"input_type": "prompt"}
    stages[1] |= {
        "input_type": "latents",
        "input_sources": [0],
        "final_output": True,
        "final_output_type": gives,
    }
    return fake_pipelines.pipeline_of(stages, sizing)


def picture(seed, width=WIDTH, height=HEIGHT):
    """Red grows to the right, green downwards, and blue is the seed."""
    red, green = np.meshgrid(np.linspace(0, 255, width), np.linspace(0, 255, height))
    return np.dstack([red, green, np.full_like(red, seed % 256)]).astype(np.uint8)


class Reader(engines.Double):
    """Keeps the last request's `files`. It refuses 13 steps, and everything while it is `busy`."""

    busy = False

    def admit(self, params):
        if self.busy:
            raise BusyError("The reader is busy.", 7)
        if params.get("num_inference_steps") == 13:
            raise RequestError("This model cannot take 13 steps.", param="num_inference_steps")
        super().admit(params)

    async def generate(self, params, inputs):
        self.files = [chunk async for chunk in inputs]
        words = params["prompt"].split()
        for word in words:
            await self.reach(word)
        usage = {"prompt_tokens": len(words), "completion_tokens": len(words) + 1}
        yield Chunk(f"{params['prompt']}, revised", meta={"usage": usage})


class Denoiser(engines.Double):
    def is_cued(self, cue, params):
        return f"{cue}@{self.context.stage.model_stage}" in params["prompt"].split()

    async def generate(self, params, inputs):
        revised = "".join([chunk.text async for chunk in inputs])
        yield Chunk(meta={"progress": 0})
        if self.is_cued("queue", params):
            await self.resume.wait()
        yield Chunk(meta={"progress": 0.5})
        for word in params["prompt"].split():
            await self.reach(word)
        yield Chunk(meta={"progress": 1})
        size = params.get("width", WIDTH), params.get("height", HEIGHT)
        async for chunk in self.results(params, size, revised):
            yield chunk


class Painter(Denoiser):
    """Image i is `picture(seed + i)`."""

    async def results(self, params, size, revised):
        for index in range(params["n"] - self.is_cued("short", params)):
            pixels = picture(params["seed"] + index, *size)
            yield Chunk(tensors={"image": pixels}, meta={"revised_prompt": revised})


class Filmer(Denoiser):
    """Frame i is `picture(seed + 16 * i)`, or noise with the cue `noise`. It has sound unless told not to."""

    async def results(self, params, size, revised):
        fps = params.get("fps", FPS)
        count = params.get("num_frames") or max(1, round(params.get("seconds", 1) * fps))
        if params.get("generate_sound", True):
            tone = np.sin(np.arange(round(count / fps * RATE), dtype=np.float32) / 6) / 2
            yield Chunk(tensors={"audio": np.stack([tone, tone])}, meta={"sample_rate": RATE})
        for start in range(0, 0 if self.is_cued("short", params) else count, 4):
            numbers = range(start, min(start + 4, count))
            frames = np.stack([picture(params["seed"] + 16 * number, *size) for number in numbers])
            if self.is_cued("noise", params):
                frames = np.random.default_rng(start).integers(0, 256, frames.shape, np.uint8)
            yield Chunk(tensors={"frames": frames}, meta={"fps": fps})
            if self.is_cued("halt", params):
                await self.resume.wait()
