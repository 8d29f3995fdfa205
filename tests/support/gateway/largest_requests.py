"""The largest requests that the API's limits allow, of each kind and in each encoding."""

import base64
import io
import json
import struct
import urllib.parse
import zlib
from typing import NamedTuple

import numpy as np
from PIL import Image

from omnistage_runtime.media import encode
from tests.support.runtime import all_routes, payloads

MIB = 1 << 20
CHAT = "/v1/chat/completions"
EDITS = "/v1/images/edits"
BOUNDARY = "6f1c0a9be2d34c57"

CASES = {}


class Request(NamedTuple):
    path: str
    content_type: str
    body: bytes
    status: int = 200
    """What it gets when it is sent alone."""
    response_bytes: int = 0
    """The least that a whole response to it has."""


def case(build):
    """Register a function that takes the URL and the folder of a file server, and returns a `Request`."""
    CASES[build.__name__] = build
    return build


def as_json(path, fields, escaped=False, **expected):
    body = json.dumps({"model": "doubles"} | fields, ensure_ascii=escaped).encode()
    return Request(path, "application/json", body, **expected)


def as_urlencoded(path, fields, **expected):
    body = urllib.parse.urlencode(fields).encode()
    return Request(path, "application/x-www-form-urlencoded", body, **expected)


def as_multipart(path, fields):
    """`fields` are pairs. A value of bytes is a file."""
    parts = []
    for name, value in fields:
        filename = '; filename="a"' if isinstance(value, bytes) else ""
        head = f'--{BOUNDARY}\r\nContent-Disposition: form-data; name="{name}"{filename}\r\n\r\n'
        parts += [head.encode(), value if filename else value.encode(), b"\r\n"]
    body = b"".join([*parts, f"--{BOUNDARY}--\r\n".encode()])
    return Request(path, f"multipart/form-data; boundary={BOUNDARY}", body)


def png(size):
    """Return a PNG of about this size. Nearly all of it is one chunk, which a probe reads whole."""
    small = all_routes.image()
    content = b"juNk" + bytes(size)
    chunk = struct.pack(">I", size) + content + struct.pack(">I", zlib.crc32(content))
    end_of_header = 33
    return small[:end_of_header] + chunk + small[end_of_header:]


def image_part(url):
    return {"type": "image_url", "image_url": {"url": url}}


def chat(content="hi", **fields):
    return {"messages": payloads.user_messages(content)} | fields


def wide(characters):
    """Return text that Python stores in four bytes a character, and UTF-8 in about one."""
    return ("a" * 9999 + "😀") * (characters // 10_000)


@case
def json_with_one_emoji(url, folder):
    parts = [{"type": "text", "text": "😀"}, image_part(all_routes.url(png(95 * MIB)))]
    return as_json(CHAT, chat(parts))


@case
def json_of_one_wide_string(url, folder):
    return as_json(CHAT, chat("a" * (127 * MIB) + "😀\n"), status=413)


@case
def json_of_wide_strings(url, folder):
    """Half of it goes to a stage, and the other half is ignored."""
    texts = {str(number): wide(8_000_000) for number in range(8)}
    return as_json(CHAT, chat(chat_template_kwargs=texts, metadata=texts))


@case
def json_of_escapes(url, folder):
    texts = {"a": "字" * 7_000_000, "b": "😀" * 7_000_000}
    return as_json(CHAT, chat(chat_template_kwargs=texts), escaped=True)


@case
def json_of_many_values(url, folder):
    messages = [{"role": "user", "content": [{"type": "text", "text": "字" * 400}] * 2}] * 10_000
    return as_json(CHAT, {"messages": messages, "chat_template_kwargs": {"a": [{"b": {}}] * 100_000}})


@case
def json_of_whitespace(url, folder):
    request = as_json(CHAT, chat())
    return request._replace(body=b" \n" * (63 * MIB) + request.body)


@case
def json_of_token_ids(url, folder):
    return as_json("/v1/completions", {"prompt": list(range(262_144))})


@case
def json_with_audio(url, folder):
    return as_json(CHAT, chat([payloads.audio_part(payloads.silence(1800, 27_000))]))


@case
def json_for_every_stage(url, folder):
    texts = {str(number): wide(8_000_000) for number in range(8)}
    return as_json("/v1/images/generations", {"prompt": "a", "extra_params": texts})


@case
def urlencoded_chinese(url, folder):
    return as_urlencoded(EDITS, {"prompt": "字" * 2_000_000}, status=400)


@case
def urlencoded_chinese_and_data_url(url, folder):
    fields = {"prompt": "a", "extra_params[a]": "字" * 7_900_000, "image": all_routes.url(png(44 * MIB))}
    return as_urlencoded(EDITS, fields)


@case
def multipart_recording(url, folder):
    recording = payloads.silence(1800, 36_000, channels=2)
    return as_multipart("/v1/audio/transcriptions", [("model", "doubles"), ("file", recording)])


@case
def multipart_image(url, folder):
    return as_multipart(EDITS, [("prompt", "a"), ("image", png(249 * MIB))])


@case
def multipart_data_urls(url, folder):
    return as_multipart(EDITS, [("prompt", "a"), *[("image", all_routes.url(png(95 * MIB)))] * 2])


@case
def multipart_video(url, folder):
    with encode.Mp4Writer(folder / "large.mp4", 8) as mp4:
        mp4.add_frames(np.zeros((6, 4096, 4096, 3), np.uint8))
        mp4.finish()
    padding = struct.pack(">I", 249 * MIB) + b"free" + bytes(249 * MIB - 8)
    video = (folder / "large.mp4").read_bytes() + padding
    return as_multipart("/v1/videos/sync", [("prompt", "a"), ("input_reference", video)])


@case
def image_of_most_pixels(url, folder):
    Image.new("RGB", (10_000, 8000)).save(file := io.BytesIO(), "webp", lossless=True, method=0)
    return as_json(CHAT, chat([image_part(f"data:;base64,{base64.b64encode(file.getvalue()).decode()}")]))


@case
def fetched_urls(url, folder):
    (folder / "large.png").write_bytes(png(40 * MIB - 1000))
    return as_json(CHAT, chat([image_part(f"{url}/large.png")] * 6))


@case
def whole_speech(url, folder):
    fields = {"input": "long " * 300, "speed": 0.25, "sample_rate": 48_000, "response_format": "wav"}
    return as_json("/v1/audio/speech", fields | {"stream": False}, response_bytes=430 * MIB)


@case
def whole_spoken_chat(url, folder):
    fields = chat(modalities=["text", "audio"], max_tokens=500)
    return as_json(CHAT, fields, response_bytes=120 * MIB)


@case
def whole_chat_with_logprobs(url, folder):
    fields = chat(n=128, max_tokens=500, logprobs=True, top_logprobs=20)
    return as_json(CHAT, fields, response_bytes=100 * MIB)


@case
def whole_completion_with_logprobs(url, folder):
    fields = {"prompt": "a", "n": 128, "max_tokens": 500, "logprobs": 20}
    return as_json("/v1/completions", fields, response_bytes=25 * MIB)


@case
def png_images(url, folder):
    fields = {"prompt": "a", "n": 4, "size": "4096x4096"}
    return as_json("/v1/images/generations", fields, response_bytes=250 * MIB)


@case
def streamed_jpeg_images(url, folder):
    fields = {"prompt": "a", "n": 10, "size": "2560x2560", "output_format": "jpeg", "stream": True}
    return as_json("/v1/images/generations", fields, response_bytes=100 * MIB)


@case
def webp_image(url, folder):
    fields = {"prompt": "a", "size": "4096x4096", "output_format": "webp"}
    return as_json("/v1/images/generations", fields, response_bytes=15 * MIB)
