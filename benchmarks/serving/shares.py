"""Where the time goes with real models, at 1 stream: percent of the CPU time of a server's processes"""

import collections
from collections.abc import Iterator
from typing import Any

from benchmarks.figures import Spread
from benchmarks.serving import chat, clients, servers, voice
from omnistage_api import Json

ROUNDS = 4
ENGINE_CORES = "vLLM's engine cores"
HTTP_SERVER = "The HTTP server"
STAGES = "Stages, with Piper"
KINDS = (ENGINE_CORES, HTTP_SERVER, STAGES)


def measure() -> Iterator[Json]:
    for side, serve in {servers.OURS: servers.omnistage, "vllm serve": servers.vllm}.items():
        with serve(servers.example("chat")) as server:
            yield _row(f"Chat, {side}", server, chat.request("Tell me about a fox and a river."))
    with servers.omnistage(servers.example("voice")) as server:
        yield _row(f"Voice, {servers.OURS}", server, voice.spoken_question(server))


def _row(work: str, server: servers.Server, request: Json) -> Json:
    kinds = {process: _kind(process, server) for process in server.command.family()}
    percents = []
    for _ in range(ROUNDS + 1):
        before = _cpu_seconds_by_kind(kinds)
        clients.send(f"{server.url}/chat/completions", [request])
        spent = {kind: seconds - before[kind] for kind, seconds in _cpu_seconds_by_kind(kinds).items()}
        percents.append({kind: 100 * spent.get(kind, 0) / sum(spent.values()) for kind in KINDS})
    # The first round is a warm-up.
    return {"Work": work} | {kind: Spread.of(percent[kind] for percent in percents[1:]) for kind in KINDS}


def _kind(process: Any, server: servers.Server) -> str:
    if process.pid == server.command.process.pid:
        return HTTP_SERVER
    # Linux truncates the name of a process to 15 characters.
    return ENGINE_CORES if "EngineCor" in process.name() else STAGES


def _cpu_seconds_by_kind(kinds: dict[Any, str]) -> dict[str, float]:
    spent = collections.defaultdict[str, float](float)
    for process, kind in kinds.items():
        spent[kind] += servers.cpu_seconds(process)
    return spent
