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
    """The text and the audio of a spoken response."""

    text: str
    wav: bytes
    first_audio: float
    """The seconds from the request to the first audio."""
    last_text: float
    """The seconds from the request to the last text."""


def connect(url: str) -> openai.OpenAI:
    direct = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=url, api_key="unused", max_retries=0, timeout=300, http_client=direct)


def speak(client: openai.OpenAI, text: str) -> bytes:
    """Return `text` in the pipeline's voice, as a WAV file."""
    return client.audio.speech.create(model=MODEL, voice="alloy", input=text, response_format="wav").content


def ask(client: openai.OpenAI, question: bytes) -> Answer:
    """Send a WAV file as a chat message, and return the streamed response."""
    data = base64.b64encode(question).decode()
    started = time.monotonic()
    first_audio = math.inf
    last_text = 0.0
    text = ""
    pcm = b""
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
        delta = chunk.choices[0].delta
        elapsed = time.monotonic() - started
        if delta.content:
            text += delta.content
            last_text = elapsed
        if delta.audio and delta.audio.data:
            pcm += base64.b64decode(delta.audio.data)
            first_audio = min(first_audio, elapsed)
    return Answer(text, _as_wav(pcm), first_audio, last_text)


def _as_wav(pcm: bytes) -> bytes:
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, _PCM_RATE, 0, "NONE", ""))
        writer.writeframes(pcm)
    return file.getvalue()
