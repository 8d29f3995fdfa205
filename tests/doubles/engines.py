"""Engines with no model, for tests of everything around one.

Name one in a manifest as `engine: tests.doubles.engines.Echo`, with the checkout on PYTHONPATH.

Engine arguments, all optional:

    delay           seconds before each chunk
    concurrency     how many requests may be spending their `delay` at once; the others wait for a turn
    load_seconds    seconds that the constructor sleeps
    load_megabytes  memory that the constructor fills and keeps
    helper          if true, the constructor starts a child process, as vLLM does

A word such as `fail@thinker` in a request is a cue for the stage of that name, when it gets to that word:

    pause@NAME      wait until the engine's `resume` is set, which from outside its process is for ever
    hang@NAME       make no more progress, and keep the turn, though the event loop stays alive
    step@NAME       raise the engine's `steps` for three seconds, with no chunk
    fail@NAME       raise, which fails the request
    break@NAME      fail the engine's health check from now on
    exit@NAME       end the process at once
"""

import asyncio
import contextlib
import dataclasses
import os
import subprocess
import sys
import time
import zlib

import numpy as np

from omnistage_runtime import chunks, resuming
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines import Engine
from omnistage_runtime.errors import RequestError
from omnistage_runtime.processors import transcripts

TONE_RATE = 16_000
TONE_HERTZ = 440
WORD_SECONDS = 0.1


def _empty_past():
    """The upgrade test also runs these engines in release 0.1.0's image, where the class has another name."""
    emitted = getattr(resuming, "EmittedChunks", None) or resuming.Said
    return resuming.Past(emitted())


class Double(Engine):
    def __init__(self, context):
        super().__init__(context)
        self.arguments = context.settings.engine_args
        self.admitted = []
        self.resume = asyncio.Event()
        self._broken = False
        self.concurrency = self.arguments.get("concurrency")
        self._turns = asyncio.Semaphore(self.concurrency) if self.concurrency else contextlib.nullcontext()
        if self.arguments.get("helper"):
            self._helper = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(600)"])
        context.report("loading a double")
        self._ballast = b"\x01" * (self.arguments.get("load_megabytes", 0) << 20)
        time.sleep(self.arguments.get("load_seconds", 0))

    def admit(self, params):
        self.admitted.append(params)

    def check(self):
        if self._broken:
            raise RuntimeError("the double was told to break")

    async def reach(self, word):
        """Take the time that a chunk takes, and obey the word if it is a cue for this stage."""
        cue, _, name = word.strip().partition("@")
        cue = cue if name == self.context.stage.model_stage else None
        async with self._turns:
            await asyncio.sleep(self.arguments.get("delay", 0))
            if cue == "hang":
                await asyncio.Future()
        match cue:
            case "pause":
                await self.resume.wait()
            case "step":
                for _ in range(30):
                    self.steps += 1
                    await asyncio.sleep(0.1)
            case "fail":
                raise RuntimeError("the double was told to fail")
            case "break":
                self._broken = True
            case "exit":
                os._exit(3)


class Ear(Double):
    """Audio to text: says how long each clip is, as in "1.5 seconds". Its cue is the request's `prompt`."""

    def resumption(self, params):
        return resuming.Way.REPEAT

    async def generate(self, params, inputs):
        async for clip in inputs:
            await self.reach(params.get("prompt", ""))
            yield Chunk(f"{len(clip.tensors['audio']) / clip.meta['sample_rate']:.1f} seconds")


class Echo(Double):
    """Messages to text: the argument `prefix`, then the last message's words, one chunk and token each."""

    def resumption(self, params):
        return resuming.Way.CONTINUE

    def generate(self, params, inputs):
        return self.take_up(params, inputs, _empty_past())

    async def take_up(self, params, inputs, past):
        done = sum(1 for _ in past.said)
        messages = await transcripts.fill(params["messages"], inputs)
        heard = messages[-1]["content"].split()
        words = self.arguments.get("prefix", "").split() + heard
        said = words[: params["sampling"].get("max_tokens")]
        for index, word in enumerate(said[done:], done):
            await self.reach(word)
            yield Chunk(f" {word}" if index else word)
        usage = {"prompt_tokens": len(heard), "completion_tokens": len(said)}
        if done <= len(said):
            yield Chunk(meta={"finish_reason": "stop" if said == words else "length", "usage": usage})


class Actor(Double):
    """Messages to text: claims the argument `abilities`, and gives each `[text, meta]` of `script`."""

    def __init__(self, context):
        super().__init__(context)
        self.abilities = frozenset(self.arguments.get("abilities", ()))
        self.script = self.arguments.get("script", [])
        self.read = None

    async def generate(self, params, inputs):
        self.read = await transcripts.fill(params.get("messages", []), inputs)
        for text, meta in self.script:
            await self.reach(text)
            yield Chunk(text, meta=meta)


class Fetcher(Echo):
    """Echo, once it has found the stage's model in the way that the built-in engines do."""

    def __init__(self, context):
        from omnistage_runtime.engines import weights  # It needs huggingface_hub, which no other double does.

        weights.fetch(context, ["*.json"])
        super().__init__(context)


class _Wordwise(Double):
    """Makes a chunk of each word, and resumes at the word that it had come to."""

    def resumption(self, params):
        return resuming.Way.SEEK

    def generate(self, params, inputs):
        return self.take_up(params, inputs, _empty_past())

    async def take_up(self, params, inputs, past):
        after, done, count = past.mark.after, past.state.get("done", 0), past.state.get("count", 0)
        async for chunk in inputs:
            for word in chunk.text.split()[done:]:
                await self.reach(word)
                made, done, count = self.make(params, word, count), done + 1, count + 1
                yield dataclasses.replace(made, mark=chunks.Mark({"done": done, "count": count}, after))
            after, done = chunk.mark, 0


class Relay(_Wordwise):
    """Text to text, one chunk for each word: a stage that clients never hear from."""

    def make(self, params, word, place):
        return Chunk(f"{word} ")


class Tone(_Wordwise):
    """Text to audio: a tenth of a second of one note for each word.

    Its loudness tells the word's place, and its overtone the word, so no two parts of a stream are alike.
    """

    def admit(self, params):
        super().admit(params)
        if params.get("voice") not in (None, "tone"):
            raise RequestError(f"There is no voice {params['voice']!r}.", param="voice")

    def make(self, params, word, place):
        times = np.arange(round(TONE_RATE * WORD_SECONDS / params.get("speed", 1))) / TONE_RATE
        note, overtone = (np.sin(2 * np.pi * hertz * times) for hertz in (TONE_HERTZ, 2 * TONE_HERTZ))
        loudness, colour = 0.5 - place % 31 / 1500, zlib.crc32(word.encode()) % 97 / 5000
        return chunks.audio(loudness * note + colour * overtone, TONE_RATE)
