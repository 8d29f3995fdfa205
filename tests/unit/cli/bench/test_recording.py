"""From the bytes of a streamed response to a recording of its timing."""

import base64
import json
import struct

import pytest

from omnistage.bench import workload
from omnistage.bench.recording import Recording, StreamRecorder
from omnistage.generate import jobs, tasks
from tests.support.runtime.payloads import silence


def event(**fields):
    return f"data: {json.dumps(fields)}\n\n".encode()


def speech(data):
    return b"event: speech.audio.delta\n" + event(type="speech.audio.delta", audio=encoded(data))


def chat(modality="text", reason=None, **delta):
    return event(modality=modality, choices=[{"delta": delta, "finish_reason": reason}])


def encoded(data):
    return base64.b64encode(data).decode()


def header(rate, channels=1, extra=b""):
    shape = struct.pack("<IHHIIHH", 16, 1, channels, rate, 2 * channels * rate, 2 * channels, 16)
    return b"RIFF\xff\xff\xff\xffWAVEfmt " + shape + extra + b"data\xff\xff\xff\xff"


def record(task, pieces, native=False):
    """The first piece comes at 1, the second at 2, and so on."""
    recorder = StreamRecorder(
        workload.build(task, jobs.ServedModel("m", native, [task]), None, [], {}).jobs[0]
    )
    for at, piece in enumerate(pieces, 1):
        recorder.feed(piece, at)
    return recorder.finish(99)


DONE, STOP, CLOSE = event(type="speech.audio.done"), chat(reason="stop"), b"data: [DONE]\n\n"


USAGE = event(choices=[], usage={"completion_tokens": 7})


@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (44_100, 2)])
def test_speech_is_timed_at_its_own_rate_and_a_header_is_no_audio(rate, channels):
    second = bytes(2 * channels * rate)
    pieces = [speech(header(rate, channels)), b": alive\n\n", speech(second), speech(second * 2), DONE]
    assert record("speech", pieces) == Recording(99, [(3, 1), (4, 2)], [], None, rate)


def test_a_header_or_an_event_may_be_cut_anywhere():
    data = header(8000, extra=b"LIST\x04\0\0\0INFO") + bytes(4000)
    for cut in range(1, 56):
        assert record("speech", [speech(data[:cut]), speech(data[cut:]), DONE]).audio == [(2, 0.25)]
    stream = (speech(data) + DONE).replace(b"\n", b"\r\n")
    (arrival,) = record("speech", [bytes([byte]) for byte in stream]).audio
    assert arrival == (stream.index(b"}\r\n") + 3, 0.25)


def test_a_spoken_chat_of_either_runtime():
    start = [chat(role="assistant", content=""), chat(reasoning="Hm."), chat(content="Hi.")]
    native = [chat("audio", audio={"data": encoded(bytes(24_000))})] * 2
    assert record("spoken-chat", [*start, *native, STOP, USAGE, CLOSE], native=True) == Recording(
        99, [(4, 0.5), (5, 0.5)], [2, 3], 7, 24_000
    )
    files = [chat("audio", content=encoded(silence(seconds, 44_100))) for seconds in (0.5, 1)]
    assert record("spoken-chat", [*start, *files, chat("audio", "stop", content=""), CLOSE]) == Recording(
        99, [(4, 0.5), (5, 1)], [2, 3], None, 44_100
    )


@pytest.mark.parametrize(
    ("task", "pieces", "cause"),
    [
        ("speech", [speech(silence(0.1))], "ended before the response was complete"),
        ("speech", [speech(silence(0.1)), DONE[:-3]], "ended before the response was complete"),
        ("speech", [speech(silence(0.1)), event(error={"message": "It died."}), DONE], "It died."),
        ("speech", [speech(header(8000)), DONE], "has no audio"),
        ("speech", [speech(bytes(100)), DONE], "sample rate is unknown"),
        ("speech", [speech(header(0) + bytes(5000)), DONE], "sample rate is unknown"),
        ("speech", [event(type="speech.audio.delta", audio="?"), DONE], "not what the API defines"),
        ("chat", [chat(content="a"), CLOSE], "ended before the response was complete"),
        ("chat", [chat(content="a"), STOP], "ended before the response was complete"),
        ("chat", [chat(content="a"), chat(reason="abort"), CLOSE], "the reason 'abort'"),
        ("chat", [STOP, event(error="It died."), CLOSE], "It died."),
        ("chat", [b"data: <html>\n"], "not what the API defines: <html>"),
        ("spoken-chat", [chat(content="a"), STOP, CLOSE], "has no audio"),
        ("spoken-chat", [chat("audio", content=encoded(bytes(60))), STOP, CLOSE], "sample rate is unknown"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_only_a_complete_response_is_recorded(task, pieces, cause):
    with pytest.raises(tasks.BadResponseError, match=cause):
        record(task, pieces)
