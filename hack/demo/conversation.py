"""A spoken question and its spoken answer, through the official OpenAI client."""

import base64
import io
import math
import time
import wave
from typing import NamedTuple

import openai

MODEL = "voice"
QUESTION = "Tell me three facts about the moon."

_PCM_RATE = 24_000


class Answer(NamedTuple):
    text: str
    wav: bytes
    first_audio: float
    """Seconds from the request, as is `last_text`."""
    last_text: float


def connect(url: str) -> openai.OpenAI:
    direct = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=url, api_key="unused", max_retries=0, timeout=300, http_client=direct)


def speak(client: openai.OpenAI, text: str) -> bytes:
    return client.audio.speech.create(model=MODEL, voice="alloy", input=text, response_format="wav").content


def ask(client: openai.OpenAI, question: bytes) -> Answer:
    data = base64.b64encode(question).decode()
    started, first_audio, last_text = time.monotonic(), math.inf, 0.0
    text, pcm = "", b""
    for chunk in client.chat.completions.create(
        model=MODEL,
        messages=[
            {
                "role": "user",
                "content": [{"type": "input_audio", "input_audio": {"data": data, "format": "wav"}}],
            }
        ],
        modalities=["text", "audio"],
        audio={"voice": "alloy", "format": "pcm16"},
        max_tokens=96,
        stream=True,
    ):
        delta, elapsed = chunk.choices[0].delta, time.monotonic() - started
        if delta.content:
            text, last_text = text + delta.content, elapsed
        if delta.audio and delta.audio.data:
            pcm, first_audio = pcm + base64.b64decode(delta.audio.data), min(first_audio, elapsed)
    return Answer(text, _as_wav(pcm), first_audio, last_text)


def _as_wav(pcm: bytes) -> bytes:
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, _PCM_RATE, 0, "NONE", ""))
        writer.writeframes(pcm)
    return file.getvalue()
