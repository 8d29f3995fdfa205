"""Requests to a cell that serves tiny HunyuanImage-3."""

import base64
import io
import re

import numpy as np
from PIL import Image

SYSTEM = "Draw."
THINK = {"bot_task": "think", "system_prompt": SYSTEM}


def pixels(response):
    (picture,) = response.data
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(picture.b64_json))), dtype=int)


def generate(cell, prompt, options):
    extra = {"seed": 7, "use_system_prompt": "custom"} | options
    return pixels(
        cell.client.images.generate(model=cell.model, prompt=prompt, size="64x64", extra_body=extra)
    )


def reused(cell):
    after_warm_up = cell.logs()[-1].partition("omnistage: Ready")[2]
    return [int(n) for n in re.findall(r"positive_reuse_len=(\d+)", after_warm_up)]


# A token for each byte, and for each tag. The script in models/hunyuan_image3.py gives the thoughts.
THOUGHT = len(f"{SYSTEM}\n\nUser: a red fox\n\nAssistant: HM") + len(["<|startoftext|>", "<think>"])
