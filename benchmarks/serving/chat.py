"""Chat on SmolLM2-135M, beside `vllm serve`"""

import functools
import statistics
from collections.abc import Iterator

from benchmarks import comparison
from benchmarks.figures import Goal
from benchmarks.serving import clients, servers
from omnistage_api import Json

TOKENS = 32
ROUNDS = {1: 20, 8: 20}
SPEED, FIRST = GOALS = {"tokens/s": Goal("at least", 0.97), "first token, ms": Goal("at most", 1.05)}


def measure() -> Iterator[Json]:
    manifest = servers.example("chat")
    with servers.omnistage(manifest) as ours, servers.vllm(manifest) as theirs:
        for count, rounds in ROUNDS.items():
            sides = {servers.OURS: ours, "vllm serve": theirs}
            readings = comparison.alternate(sides, rounds, functools.partial(_turn, count))
            yield from comparison.rows(comparison.streams(count), readings, GOALS)


def _turn(count: int, server: servers.Server, number: int) -> comparison.Measurement:
    """No prompt comes twice, or the prefix cache would answer it."""
    questions = [f"Story {count}.{number}.{each}: tell me about a fox and a river." for each in range(count)]
    answers = clients.ask(f"{server.url}/chat/completions", [*map(request, questions)])
    tokens, waits = 0, []
    for answer in answers:
        events = list(answer.events())
        tokens += events[-1][1]["usage"]["completion_tokens"]
        first = min(at for at, event in events for each in event["choices"] if each["delta"].get("content"))
        waits.append(first - answer.asked_at)
    if tokens != count * TOKENS:
        raise RuntimeError(f"{server.url} gave {tokens} tokens in {count} answers of {TOKENS}")
    return {SPEED: tokens / clients.seconds(answers), FIRST: 1000 * statistics.mean(waits)}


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
