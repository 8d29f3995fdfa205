"""Chat requests to a cell that serves tiny Qwen3-Omni."""

import base64
import io
import wave
from typing import NamedTuple

import numpy as np
from PIL import Image

FRAME_SAMPLES = 1920


class Answer(NamedTuple):
    text: str
    sounds: list[bytes]

    @property
    def frames(self):
        return [round(len(sound) / 2 / FRAME_SAMPLES) for sound in self.sounds]

    @property
    def samples(self):
        return np.frombuffer(b"".join(self.sounds), np.int16)


def words(text):
    return {"type": "text", "text": text}


def picture(colour):
    Image.new("RGB", (64, 64), colour).save(file := io.BytesIO(), "PNG")
    url = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def ask(cell, *content, **options):
    text, sounds = "", []
    messages = [{"role": "user", "content": content}]
    for chunk in cell.client.chat.completions.create(
        model=cell.model, messages=messages, stream=True, **options
    ):
        for piece in filter(None, (choice.delta.content for choice in chunk.choices)):
            if chunk.modality == "text":
                text += piece
            else:
                with wave.open(io.BytesIO(base64.b64decode(piece))) as sound:
                    sounds.append(sound.readframes(sound.getnframes()))
    return Answer(text, sounds)
