"""deploy/voice.yaml, from a spoken question to a spoken answer, beside its engines on Ray Serve"""

import base64
import functools
import statistics
from collections.abc import Iterator

from benchmarks import comparison
from benchmarks.figures import Goal
from benchmarks.serving import clients, servers
from hack.demo import conversation
from omnistage_api import Json
from omnistage_runtime.gateway.native import audio

TOKENS = 48
ROUNDS = {1: 10, 4: 6}
FIRST, SPEED = GOALS = {"first audio, ms": Goal("at most", 1), "audio seconds/s": Goal("at least", 1)}


def measure() -> Iterator[Json]:
    manifest = servers.example("voice")
    acoustic, code2wav = manifest["spec"]["deploy"]["stages"][2:]
    # So that both sides make the same sound, and neither turns a request away.
    acoustic["default_sampling_params"] = {"noise_scale": 0, "noise_w_scale": 0}
    code2wav["admission"] = False
    with servers.omnistage(manifest) as ours, servers.ray(manifest) as theirs:
        sides, request = {servers.OURS: ours, servers.RAY: theirs}, spoken_question(ours)
        alone = [clients.ask(f"{each.url}/chat/completions", [request])[0] for each in sides.values()]
        if len(lengths := {round(sum(length for _, length in _sounds(each)), 2) for each in alone}) > 1:
            raise RuntimeError(f"The two sides do not give the same answer: {lengths} seconds")
        for count, rounds in ROUNDS.items():
            readings = comparison.alternate(sides, rounds, functools.partial(_turn, [request] * count))
            yield from comparison.rows(comparison.streams(count), readings, GOALS)


def spoken_question(speaker: servers.Server) -> Json:
    question = base64.b64encode(conversation.speak(conversation.connect(speaker.url), conversation.QUESTION))
    clip = {"type": "input_audio", "input_audio": {"data": question.decode(), "format": "wav"}}
    return {
        "model": conversation.MODEL,
        "messages": [{"role": "user", "content": [clip]}],
        "modalities": ["text", "audio"],
        "audio": {"voice": "alloy", "format": "pcm16"},
        "max_tokens": TOKENS,
        "stream": True,
    }


def _turn(requests: list[Json], server: servers.Server, _: int) -> comparison.Measurement:
    answers = clients.ask(f"{server.url}/chat/completions", requests)
    sounds = [list(_sounds(each)) for each in answers]
    waits = [heard[0][0] - answer.asked_at for answer, heard in zip(answers, sounds, strict=True)]
    made = sum(seconds for heard in sounds for _, seconds in heard)
    return {FIRST: 1000 * statistics.mean(waits), SPEED: made / clients.seconds(answers)}


def _sounds(answer: clients.Answer) -> Iterator[tuple[float, float]]:
    """When each piece of sound came, and its length in seconds."""
    for at, event in answer.events():
        if data := event["choices"][0]["delta"].get("audio", {}).get("data"):
            yield at, len(base64.b64decode(data)) / 2 / audio.OUTPUT_RATE
