"""Chat on SmolLM2-135M, compared with `vllm serve`"""

import functools
import statistics
from collections.abc import Iterator

from benchmarks import comparison
from benchmarks.figures import Goal
from benchmarks.serving import clients, servers
from omnistage_api import Json

TOKENS = 32
ROUNDS = {1: 20, 8: 20}
SPEED = "tokens/s"
FIRST = "first token, ms"
GOALS = {SPEED: Goal("at least", 0.97), FIRST: Goal("at most", 1.05)}


def measure() -> Iterator[Json]:
    manifest = servers.example("chat")
    with servers.omnistage(manifest) as ours, servers.vllm(manifest) as theirs:
        for count, rounds in ROUNDS.items():
            sides = {servers.OURS: ours, "vllm serve": theirs}
            measurements = comparison.alternate(sides, rounds, functools.partial(_run_round, count))
            yield from comparison.rows(comparison.streams(count), measurements, GOALS)


def _run_round(count: int, server: servers.Server, number: int) -> comparison.Measurement:
    """Send `count` chats at once. No prompt is repeated, so that none hits the prefix cache."""
    questions = [f"Story {count}.{number}.{n}: tell me about a fox and a river." for n in range(count)]
    responses = clients.send(f"{server.url}/chat/completions", [*map(request, questions)])
    tokens = 0
    waits = []
    for response in responses:
        events = list(response.events())
        tokens += events[-1][1]["usage"]["completion_tokens"]
        first = min(at for at, event in events if _has_text(event))
        waits.append(first - response.sent_at)
    if tokens != count * TOKENS:
        raise RuntimeError(f"{server.url} gave {tokens} tokens in {count} responses of {TOKENS}")
    return {SPEED: tokens / clients.elapsed_seconds(responses), FIRST: 1000 * statistics.mean(waits)}


def _has_text(event: Json) -> bool:
    return any(choice["delta"].get("content") for choice in event["choices"])


def request(question: str) -> Json:
    return {
        "model": "chat",
        "messages": [{"role": "user", "content": question}],
        "temperature": 0,
        "max_tokens": TOKENS,
        "ignore_eos": True,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
