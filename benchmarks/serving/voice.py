"""deploy/voice.yaml, from a spoken question to a spoken response, compared with its engines on Ray Serve"""

import base64
import functools
import statistics
from collections.abc import Iterable, Iterator

from benchmarks import comparison
from benchmarks.figures import Goal
from benchmarks.serving import clients, servers
from hack.demo import conversation
from omnistage_api import Json
from omnistage_runtime.gateway.native import audio

TOKENS = 48
ROUNDS = {1: 10, 4: 6}
FIRST = "first audio, ms"
SPEED = "audio seconds/s"
GOALS = {FIRST: Goal("at most", 1), SPEED: Goal("at least", 1)}


def measure() -> Iterator[Json]:
    manifest = servers.example("voice")
    acoustic, code2wav = manifest["spec"]["deploy"]["stages"][2:]
    # With these settings, both sides make the same audio, and neither rejects a request.
    acoustic["default_sampling_params"] = {"noise_scale": 0, "noise_w_scale": 0}
    code2wav["admission"] = False
    with servers.omnistage(manifest) as ours, servers.ray(manifest) as theirs:
        sides = {servers.OURS: ours, servers.RAY: theirs}
        request = spoken_question(ours)
        _check_same_audio_length(sides.values(), request)
        for count, rounds in ROUNDS.items():
            measurements = comparison.alternate(
                sides, rounds, functools.partial(_run_round, [request] * count)
            )
            yield from comparison.rows(comparison.streams(count), measurements, GOALS)


def _check_same_audio_length(sides: Iterable[servers.Server], request: Json) -> None:
    lengths = set()
    for server in sides:
        (response,) = clients.send(f"{server.url}/chat/completions", [request])
        lengths.add(round(_audio_seconds(response), 2))
    if len(lengths) > 1:
        raise RuntimeError(f"The two sides do not give the same response: {lengths} seconds")


def spoken_question(speaker: servers.Server) -> Json:
    """Return a chat request whose question is audio in the voice of `speaker`."""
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


def _run_round(requests: list[Json], server: servers.Server, _: int) -> comparison.Measurement:
    responses = clients.send(f"{server.url}/chat/completions", requests)
    waits = []
    for response in responses:
        first_audio_at = min(at for at, _ in _audio_chunks(response))
        waits.append(first_audio_at - response.sent_at)
    audio_seconds = sum(_audio_seconds(response) for response in responses)
    return {FIRST: 1000 * statistics.mean(waits), SPEED: audio_seconds / clients.elapsed_seconds(responses)}


def _audio_seconds(response: clients.TimedResponse) -> float:
    return sum(seconds for _, seconds in _audio_chunks(response))


def _audio_chunks(response: clients.TimedResponse) -> Iterator[tuple[float, float]]:
    """Yield the time of arrival and the duration of each chunk of audio."""
    for at, event in response.events():
        if data := event["choices"][0]["delta"].get("audio", {}).get("data"):
            yield at, len(base64.b64decode(data)) / 2 / audio.OUTPUT_RATE
