"""vLLM-Omni on a tiny Qwen3-TTS with random weights: through the gateway, and at its head directly"""

import functools
import statistics
from collections.abc import Iterator
from pathlib import Path

from benchmarks import comparison
from benchmarks.figures import Goal
from benchmarks.serving import clients, servers
from omnistage_api import Json
from omnistage_runtime.vllm_omni import credentials
from tests.support.vllm_omni import servers as tiny
from tests.support.vllm_omni import upstream

ROUNDS = {1: 24, 4: 20}
SPEED = "audio seconds/s"
FIRST = "first audio, ms"
GOALS = {SPEED: Goal("at least", 0.97), FIRST: None}

_BYTES_PER_SECOND = 2 * 24_000
_SPEECH = {"input": "Hello there.", "voice": "tiny", "response_format": "pcm", "stream_format": "audio"}


def measure() -> Iterator[Json]:
    with servers.omnistage(tiny.manifest("qwen3_tts"), **upstream.environment()) as gateway:
        sides = {"Gateway": gateway.url, "Head": _head_url(gateway)}
        for count, rounds in ROUNDS.items():
            measurements = comparison.alternate(
                sides, rounds, functools.partial(_run_round, count, _admin_header(gateway))
            )
            yield from comparison.rows(comparison.streams(count), measurements, GOALS)


def _head_url(gateway: servers.Server) -> str:
    """Return the URL of the head that the gateway sends requests to."""
    words = [word for process in gateway.command.family() for word in process.cmdline()]
    (port,) = {word.removeprefix("--port=") for word in words if word.startswith("--port=")}
    return f"http://127.0.0.1:{port}/v1"


def _admin_header(gateway: servers.Server) -> str:
    """Return the header that the head requires from a direct caller. The gateway ignores it."""
    files = (process.environ().get(credentials.ADMIN_FILE_VARIABLE) for process in gateway.command.family())
    return Path(next(filter(None, files))).read_text().strip()


def _run_round(count: int, header: str, url: str, number: int) -> comparison.Measurement:
    responses = clients.send(f"{url}/audio/speech", [_SPEECH | {"seed": number}] * count, header=header)
    audio_seconds = sum(len(response.body) for response in responses) / _BYTES_PER_SECOND
    first = statistics.mean(response.pieces[0][0] - response.sent_at for response in responses)
    return {SPEED: audio_seconds / clients.elapsed_seconds(responses), FIRST: 1000 * first}
