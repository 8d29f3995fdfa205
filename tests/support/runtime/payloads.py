"""Builds the messages and audio that tests send, and decodes the audio that they receive."""

import base64
import io
import re
import wave

import av
import numpy as np


async def stream(items):
    for item in items:
        yield item


def user_messages(content):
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
    """Return an audio file's codec, and its samples at 24 kHz."""
    with av.open(io.BytesIO(data)) as file:
        resampler = av.AudioResampler("flt", "mono", 24_000)
        frames = [piece for frame in [*file.decode(audio=0), None] for piece in resampler.resample(frame)]
        codec = file.streams.audio[0].codec_context.codec.canonical_name
    return codec, np.concatenate([frame.to_ndarray()[0] for frame in frames])


def word_overlap(spoken, transcribed):
    """Return the share of words in common. Piper is random, and whisper-tiny sometimes mishears it."""
    spoken, transcribed = (set(re.findall(r"[a-z]+", text.lower())) for text in (spoken, transcribed))
    return len(spoken & transcribed) / len(spoken | transcribed)
