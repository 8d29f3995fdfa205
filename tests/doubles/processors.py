"""Processors, right and wrong, and engines that show what they were given."""

import json

from omnistage_runtime import processors
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.errors import RequestError
from omnistage_runtime.prompts import ArPrompt, DiffusionPrompt
from tests.doubles.engines import Double


def _shout(context, text):
    """Marks each word as the target's config asks. `crash`, `dry`, `refuse` and `stray` are cues."""
    if "crash" in text:
        raise KeyError("a secret")
    if "dry" in text:
        next(iter([]))
    if "refuse" in text:
        raise RequestError("Not that word.", param="messages")
    mark = context.target.config.get("mark", "")
    marked = Chunk("".join(f"{word.upper()}{mark} " for word in text.split()))
    return text if "stray" in text else marked


@processors.chunks
async def shout(context, outputs):
    async for chunk in outputs:
        yield _shout(context, chunk.text)


@processors.payload
def shout_all(context, outputs):
    return _shout(context, "".join(chunk.text for chunk in outputs))


@processors.chunks
async def first_only(context, outputs):
    yield await anext(outputs)


@processors.prompt
async def join(context, inputs):
    """What each feeder said, in the order of the stages."""
    said = {}
    async for chunk in inputs:
        said[chunk.source] = said.get(chunk.source, "") + chunk.text
    yield ArPrompt(" | ".join(said[source].strip() for source in sorted(said)))


@processors.prompt
async def for_diffusion(context, inputs):
    yield DiffusionPrompt("a cat")


async def undecorated(context, outputs):
    yield Chunk()


@processors.chunks
async def returns(context, outputs):
    return []


@processors.chunks
async def one_argument(outputs):
    yield Chunk()


@processors.payload
async def awaits(context, outputs):
    return Chunk()


class Repeater(Double):
    """Gives the text that it gets, and remembers each chunk. Its `model_config` is its engine arguments."""

    def __init__(self, context):
        super().__init__(context)
        self.model_config = json.loads(json.dumps(self.arguments))
        self.got = []

    async def generate(self, params, inputs):
        async for chunk in inputs:
            self.got.append(chunk)
            for word in chunk.text.split():
                await self.reach(word.lower())
            yield Chunk(chunk.text)
