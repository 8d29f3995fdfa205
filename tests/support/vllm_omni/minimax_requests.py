"""A request for a video from tiny MiniMax-H3, and its expected length."""

import io

from PIL import Image

EXTRA = {"aspect_ratio": "1:1", "seed": 7}
VIDEO = {"model": "minimax-h3", "prompt": "A fox.", "seconds": "4", "size": "64x64", "extra_body": EXTRA}
FRAMES = 6 * 17 + 5


def picture(colour):
    Image.new("RGB", (256, 256), colour).save(file := io.BytesIO(), "PNG")
    return "frame.png", file.getvalue(), "image/png"
