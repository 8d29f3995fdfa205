"""What the runtime's tests share: waiting, manifests of doubles, sound files and metrics."""

import asyncio
import base64
import io
import re
import wave

import av
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

PATIENCE = 30

# Each stage's double, what it takes, and what clients can receive from it.
STAGES = {
    "ear": ("Ear", "audio", "text"),
    "thinker": ("Echo", "messages", "text"),
    "relay": ("Relay", "text", None),
    "voice": ("Tone", "text", "audio"),
}


async def until(condition, seconds=PATIENCE):
    """Poll a function, which may be async, and return its first true result."""
    async with asyncio.timeout(seconds):
        while True:
            result = condition()
            if result := await result if asyncio.iscoroutine(result) else result:
                return result
            await asyncio.sleep(0.01)


def manifest(names=tuple(STAGES), async_chunk=True, **sizing):
    """A pipeline of these stages. Other keywords are a stage's name, with its keys under `deploy`."""
    stages = []
    for index, name in enumerate(names):
        engine, takes, gives = STAGES[name]
        stages.append(
            {
                "stage_id": index,
                "model_stage": name,
                "execution_type": "llm_generation",
                "engine": f"tests.doubles.engines.{engine}",
                "input_type": takes,
                "input_sources": [index - 1] if index else [],
                "final_output": bool(gives),
                "final_output_type": gives,
            }
        )
    return pipeline_of(stages, sizing, async_chunk=async_chunk)


def pipeline_of(stages, sizing, **deploy):
    """The manifest around a topology's stages. `sizing` has deploy keys by a stage's name."""
    ids = {stage["model_stage"]: stage["stage_id"] for stage in stages}
    deploy["stages"] = [{"stage_id": ids[name]} | keys for name, keys in sizing.items()]
    return {
        "apiVersion": "omnistage.io/v1alpha1",
        "kind": "OmniPipeline",
        "metadata": {"name": "doubles"},
        "spec": {"model": "doubles", "topology": {"stages": stages}, "deploy": deploy},
    }


async def stream(items):
    for item in items:
        yield item


def says(content):
    return [{"role": "user", "content": content}]


def audio_part(data):
    return {"type": "input_audio", "input_audio": {"data": base64.b64encode(data).decode(), "format": "wav"}}


def wav(pcm, rate=24_000, channels=1):
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((channels, 2, rate, 0, "NONE", ""))
        writer.writeframes(pcm)
    return file.getvalue()


def silence(seconds, rate=24_000, channels=1):
    return wav(bytes(round(seconds * rate) * 2 * channels), rate, channels)


def samples(data):
    """A sound file's codec, and its samples at 24 kHz."""
    with av.open(io.BytesIO(data)) as file:
        resampler = av.AudioResampler("flt", "mono", 24_000)
        frames = [piece for frame in [*file.decode(audio=0), None] for piece in resampler.resample(frame)]
        codec = file.streams.audio[0].codec_context.codec.canonical_name
    return codec, np.concatenate([frame.to_ndarray()[0] for frame in frames])


def share(said, heard):
    """How much of what was said was heard. Piper is random, and whisper-tiny mishears it now and then."""
    said, heard = (set(re.findall(r"[a-z]+", text.lower())) for text in (said, heard))
    return len(said & heard) / len(said | heard)


def metric(page, name, **labels):
    """The sum of the samples on a metrics page that have this name and these labels."""
    return sum(
        sample.value
        for family in text_string_to_metric_families(page)
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )
