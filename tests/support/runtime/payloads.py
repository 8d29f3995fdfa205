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
    """A sound file's codec, and its samples at 24 kHz."""
    with av.open(io.BytesIO(data)) as file:
        resampler = av.AudioResampler("flt", "mono", 24_000)
        frames = [piece for frame in [*file.decode(audio=0), None] for piece in resampler.resample(frame)]
        codec = file.streams.audio[0].codec_context.codec.canonical_name
    return codec, np.concatenate([frame.to_ndarray()[0] for frame in frames])


def word_overlap(said, heard):
    """How much of what was said was heard. Piper is random, and whisper-tiny mishears it now and then."""
    said, heard = (set(re.findall(r"[a-z]+", text.lower())) for text in (said, heard))
    return len(said & heard) / len(said | heard)
