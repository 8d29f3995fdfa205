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
SPEED, FIRST = GOALS = {"audio seconds/s": Goal("at least", 0.97), "first audio, ms": None}

_BYTES_A_SECOND = 2 * 24_000
_SPEECH = {"input": "Hello there.", "voice": "tiny", "response_format": "pcm", "stream_format": "audio"}


def measure() -> Iterator[Json]:
    with servers.omnistage(tiny.manifest("qwen3_tts"), **upstream.environment()) as gateway:
        sides = {"Gateway": gateway.url, "Head": _head(gateway)}
        for count, rounds in ROUNDS.items():
            readings = comparison.alternate(
                sides, rounds, functools.partial(_turn, count, _admin_header(gateway))
            )
            yield from comparison.rows(comparison.streams(count), readings, GOALS)


def _head(gateway: servers.Server) -> str:
    """The same server that the gateway sends to."""
    children = gateway.command.family()
    (port,) = {word[7:] for each in children for word in each.cmdline() if word.startswith("--port=")}
    return f"http://127.0.0.1:{port}/v1"


def _admin_header(gateway: servers.Server) -> str:
    """What the head asks of a caller that is no gateway. The gateway ignores it."""
    files = (each.environ().get(credentials.ADMIN_FILE_VARIABLE) for each in gateway.command.family())
    return Path(next(filter(None, files))).read_text().strip()


def _turn(count: int, header: str, url: str, number: int) -> comparison.Measurement:
    answers = clients.ask(f"{url}/audio/speech", [_SPEECH | {"seed": number}] * count, header=header)
    made = sum(len(each.body) for each in answers) / _BYTES_A_SECOND
    first = statistics.mean(each.pieces[0][0] - each.asked_at for each in answers)
    return {SPEED: made / clients.seconds(answers), FIRST: 1000 * first}
