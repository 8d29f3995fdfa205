"""First audio of a five-sentence response, through `omnistage run`"""

import asyncio
import contextlib
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import httpx
import tokenizers  # type: ignore[import-untyped]
import yaml

from benchmarks import comparison
from hack import paths
from omnistage_api import Json
from omnistage_runtime.processors import sentences
from tests.support.runtime import commands, payloads

SENTENCES = 5
ROUNDS = 4
QUESTION = {"model": "voice", "messages": [{"role": "user", "content": "Tell me a story about a fox."}]}


def measure() -> Iterator[Json]:
    with _serving() as clients:
        text, tokens = _response_text(clients[0])
        chat = QUESTION | {"max_tokens": tokens, "stream": True, "modalities": ["text", "audio"]}
        chat["audio"] = {"voice": "alloy", "format": "pcm16"}
        speech = {"model": "voice", "input": text, "response_format": "pcm"}
        yield from _rows("SmolLM2-135M, acoustic, Code2Wav", clients, "/chat/completions", chat, _has_audio)
        yield from _rows("acoustic, Code2Wav", clients, "/audio/speech", speech, bool)


def _manifest(async_chunk: bool) -> Json:
    """Return deploy/voice.yaml without its transcriber, which a typed question does not use."""
    manifest: Json = yaml.safe_load((paths.ROOT / "deploy" / "voice.yaml").read_bytes())
    spec = manifest["spec"]
    for stages in (spec["topology"]["stages"], spec["deploy"]["stages"], spec["stages"]):
        del stages[0]
    for stage in (*spec["topology"]["stages"], *spec["deploy"]["stages"]):
        stage["stage_id"] -= 1
    for stage in spec["topology"]["stages"]:
        stage["input_sources"] = [source - 1 for source in stage["input_sources"] if source]
    spec["deploy"]["async_chunk"] = async_chunk
    return manifest


@contextlib.contextmanager
def _serving() -> Iterator[list[httpx.Client]]:
    """Yield clients of two pipelines, with async_chunk and without, so that their requests can alternate."""
    with contextlib.ExitStack() as stack:
        runs = []
        for async_chunk in (True, False):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            (folder / "voice.yaml").write_text(yaml.safe_dump(_manifest(async_chunk)))
            runs.append(stack.enter_context(commands.run(folder, folder / "voice.yaml")))
        urls = [run.url(seconds=600) for run in runs]
        yield [stack.enter_context(httpx.Client(base_url=url, timeout=120, trust_env=False)) for url in urls]


def _response_text(client: httpx.Client) -> tuple[str, int]:
    """Return the first five sentences of the greedy response, and how many tokens they take."""
    response = client.post("/chat/completions", json=QUESTION | {"max_tokens": 160}).raise_for_status()
    text = response.json()["choices"][0]["message"]["content"]

    async def split() -> list[str]:
        return [sentence async for sentence in sentences.split(payloads.stream([text]))]

    found = asyncio.run(split())
    end = 0
    for sentence in found[:SENTENCES]:
        end = text.index(sentence, end) + len(sentence)
    if len(found) <= SENTENCES:
        raise RuntimeError(f"The response has too few sentences: {text}")
    file = min(
        paths.hub_cache().glob("models--HuggingFaceTB--SmolLM2-135M-Instruct/snapshots/*/tokenizer.json")
    )
    return text[:end], len(tokenizers.Tokenizer.from_file(str(file)).encode(text[:end]))


def _has_audio(events: bytes) -> bool:
    return re.search(rb'"data":"[^"]', events) is not None


def _rows(
    stages: str, clients: list[httpx.Client], route: str, body: Json, has_audio: Callable[[bytes], bool]
) -> Iterator[Json]:
    sides = {"Without async_chunk": clients[1], "With": clients[0]}
    measurements = comparison.alternate(
        sides, ROUNDS, lambda side, _: {"seconds": _time_to_first_audio(side, route, body, has_audio)}
    )
    return comparison.rows(stages, measurements, {"seconds": None})


def _time_to_first_audio(
    client: httpx.Client, route: str, body: Json, has_audio: Callable[[bytes], bool]
) -> float:
    """Time one request. Its response is read to the end, so that it does not slow the next request."""
    began = time.perf_counter()
    with client.stream("POST", route, json=body) as response:
        return min(
            time.perf_counter() - began
            for piece in response.raise_for_status().iter_bytes()
            if has_audio(piece)
        )
