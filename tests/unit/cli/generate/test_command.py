"""`omnistage generate` against real gateways, which run in a thread beside it."""

import asyncio
import base64
import contextlib
import json
import re
import types
import wave
from pathlib import Path

import av
import pytest
from aiohttp import test_utils, web

from omnistage.generate import client, jobs, output_folder, prompts, tasks
from omnistage.main import main
from omnistage_api import loader
from omnistage_api.resolved import resolve
from omnistage_runtime.connectors import handshake
from omnistage_runtime.gateway.common import models
from tests.support.objects import DEPLOY
from tests.support.runtime import fake_pipelines, in_process, payloads

pytestmark = pytest.mark.timeout(60)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")


@pytest.fixture
def doubles(portal, tmp_path):
    async def start():
        (tmp_path / "token").write_text("secret")
        pipeline = in_process.Pipeline(
            fake_pipelines.manifest(), handshake.Membership("r1", tmp_path / "token")
        )
        await asyncio.gather(*map(pipeline.add, fake_pipelines.STAGES))
        pipeline.url = f"http://{in_process.HOST}:{pipeline.port}"
        return pipeline

    yield (pipeline := portal.call(start))
    portal.call(pipeline.close)


class FakeCell:
    """Answers as a gateway for vLLM-Omni does, with what `respond` makes of each request's body."""

    def __init__(self):
        self.bodies, self.respond = [], None
        app = web.Application()
        app.add_routes([web.get("/v1/models", self._models), web.post("/v1/{path:.*}", self._post)])
        app.add_routes([web.get("/health", self._health)])
        self.server = test_utils.TestServer(app)

    @property
    def url(self):
        return str(self.server.make_url("/v1"))

    async def _models(self, _):
        return web.json_response({"data": [{"id": "omni"}]})

    async def _health(self, _):
        return web.json_response({"status": "ok", "cells": 1})

    async def _post(self, request):
        self.bodies.append(body := await request.json())
        response = self.respond(body)
        return await response if asyncio.iscoroutine(response) else response


@pytest.fixture
def cell(portal):
    portal.call((cell := FakeCell()).server.start_server)
    yield cell
    portal.call(cell.server.close)


def generate(server, lines, *flags, name="prompts.txt"):
    Path(name).write_text(
        "".join(f"{line if isinstance(line, str) else json.dumps(line)}\n" for line in lines)
    )
    return main(["generate", "--url", server.url, "--prompts", name, "--output-dir", "out", *flags])


def written():
    return {path.name: path.read_bytes() for path in sorted(Path("out").iterdir())}


def seconds(name):
    with wave.open(f"out/{name}") as file:
        assert len(file.readframes(file.getnframes())) == 2 * file.getnframes()
        return file.getnframes() / file.getframerate()


def rows(output):
    """Each row of the table: its wait, first output and time, and its tokens in and out."""
    found = re.findall(r"(?m)^(\w[\w ]*?)((?: +[-\d.,]+){5}) *$", output)
    return {name: cells.split() for name, cells in found}


def rejection(status, **headers):
    return web.json_response({"error": {"message": "Not now."}}, status=status, headers=headers)


def test_speech_has_every_setting_for_every_prompt(doubles, capsys):
    lines = [" ".join(["word"] * count) for count in (8, 2, 6, 4, 10)]
    assert generate(doubles, lines, "--task=speech", "--voice=tone", "--speed=2", "--batch-size=2") == 0
    assert {name: seconds(name) for name in written()} == {
        "0001.wav": 0.4,
        "0002.wav": 0.1,
        "0003.wav": 0.3,
        "0004.wav": 0.2,
        "0005.wav": 0.5,
    }
    assert [(params["voice"], params["speed"]) for params in doubles.engine("voice").admitted] == [
        ("tone", 2)
    ] * 5
    output = capsys.readouterr()
    assert list(rows(output.out)) == ["relay", "voice", "whole request"]
    assert output.err == ""


@pytest.mark.parametrize("format", ["mp3", "flac", "opus"])
def test_an_audio_file_knows_its_length(doubles, format):
    assert generate(doubles, ["a b c d e f g h i j"], "--task=speech", f"--format={format}") == 0
    with av.open(f"out/0001.{format}") as file:
        assert file.streams.audio[0].codec_context.codec.canonical_name == format
        assert file.duration / av.time_base == pytest.approx(1, abs=0.06)


def test_chat_is_the_default_and_its_tokens_are_summed(doubles, capsys):
    lines = [{"text": "one two three"}, {"text": "vier fünf sechs", "max_tokens": 5, "system": None}]
    flags = ("--max-tokens=2", "--system=Be brief.", "--set=top_p=0.5")
    assert generate(doubles, lines, *flags, "--batch-size=1", name="p.jsonl") == 0
    assert written() == {"0001.txt": b"one two\n", "0002.txt": "vier fünf sechs\n".encode()}
    assert [
        (asked["messages"][0]["content"], asked["sampling"]) for asked in doubles.engine("thinker").admitted
    ] == [
        (["Be brief."], {"max_tokens": 2, "top_p": 0.5}),
        (["Be brief."], {"max_tokens": 5, "top_p": 0.5}),
    ]
    output = capsys.readouterr()
    assert {name: cells[3:] for name, cells in rows(output.out).items()} == {
        "thinker": ["6", "5"],
        "whole request": ["6", "5"],
    }
    assert re.fullmatch(r"p.jsonl: line 1: The response was cut off .*\n", output.err)


def test_a_spoken_chat_gives_text_and_audio(doubles):
    assert generate(doubles, ["one two three"], "--task=spoken-chat", "--voice=tone") == 0
    assert (list(written()), written()["0001.txt"], seconds("0001.wav")) == (
        ["0001.txt", "0001.wav"],
        b"one two three\n",
        0.3,
    )
    assert doubles.engine("voice").admitted == [{"voice": "tone"}]


def test_audio_files_beside_the_prompts_are_transcribed(doubles, capsys):
    Path("in").mkdir()
    Path("in/ä b.WAV").write_bytes(payloads.silence(0.5))
    Path("in/c.wav").write_bytes(payloads.silence(0.2))
    assert (
        generate(doubles, ["ä b.WAV", "c.wav"], "--language=de", "--temperature=0.5", name="in/list.txt") == 0
    )
    assert written() == {"0001.txt": b"0.5 seconds\n", "0002.txt": b"0.2 seconds\n"}
    assert (
        doubles.engine("ear").admitted
        == [{"language": "de", "prompt": "", "sampling": {"temperature": 0.5}, "piecewise": True}] * 2
    )
    assert list(rows(capsys.readouterr().out)) == ["ear", "whole request"]


def test_a_failed_prompt_leaves_nothing_and_is_all_that_resume_does(doubles, capsys):
    lines = ["one", "", "fail@voice", "late and halfway fail@voice", "one two"]
    assert generate(doubles, lines, "--task=speech", "--batch-size=1") == 1
    assert list(written()) == ["0001.wav", "0004.wav"]
    output = capsys.readouterr()
    assert re.findall(r"prompts.txt: line (\d): The stage voice failed", output.err) == ["3", "4"]
    assert re.search(r"2 of 4 written to out in .* 2 failed. --resume", output.out)

    assert generate(doubles, ["a b c"] * 4, "--task=speech") == 2
    assert "out/0001.wav exists; use --resume" in capsys.readouterr().err
    assert generate(doubles, ["a b c"] * 4, "--task=speech", "--resume") == 0
    assert [seconds(name) for name in written()] == [0.1, 0.3, 0.3, 0.2]
    assert generate(doubles, ["a b c"] * 4, "--task=speech", "--overwrite") == 0
    assert [seconds(name) for name in written()] == [0.3] * 4


def test_a_cell_gets_its_own_fields_and_gives_totals(cell, capsys):
    counts = {"X-VLLM-OMNI-INPUT-TOKENS": "3", "X-VLLM-OMNI-OUTPUT-TOKENS": "700"}
    cell.respond = lambda body: web.Response(body=body["input"].encode(), headers=counts)
    flags = ("--task=speech", "--voice=vivian", "--format=flac", "--set=task_type=Base", "--batch-size=1")
    assert generate(cell, ["a", "b"], *flags) == 0
    assert written() == {"0001.flac": b"a", "0002.flac": b"b"}
    shared = {"model": "omni", "voice": "vivian", "response_format": "flac", "task_type": "Base"}
    assert cell.bodies == [shared | {"input": "a"}, shared | {"input": "b"}]
    assert {name: cells[3:] for name, cells in rows(capsys.readouterr().out).items()} == {
        "whole request": ["6", "1,400"]
    }


def test_a_cell_s_spoken_chat_fails_if_it_has_no_audio(cell, capsys):
    def respond(body):
        sound = {"data": base64.b64encode(b"RIFF").decode()} if len(cell.bodies) == 1 else None
        return web.json_response(
            {"choices": [{"message": {"content": "Hi", "audio": sound}, "finish_reason": "stop"}]}
        )

    cell.respond = respond
    assert generate(cell, ["a", "b"], "--task=spoken-chat", "--voice=ethan", "--batch-size=1") == 1
    assert written() == {"0001.txt": b"Hi\n", "0001.wav": b"RIFF"}
    assert (cell.bodies[0]["voice"], cell.bodies[0]["audio"]) == ("ethan", {"format": "wav"})
    assert "line 2: The response has no audio." in capsys.readouterr().err


def test_the_batch_size_is_kept_full_and_never_passed(cell):
    """The first prompt ends last, which it could not if prompts were sent in lockstep."""
    active, most, full, last = set(), [], asyncio.Event(), asyncio.Event()

    async def respond(body):
        active.add(text := body["input"])
        most.append(len(active))
        if len(active) == 3:
            full.set()
        if text == "9":
            last.set()
        await (last if text == "0" else full).wait()
        active.remove(text)
        return web.Response(text=text)

    cell.respond = respond
    assert generate(cell, list("0123456789"), "--task=speech", "--batch-size=3") == 0
    assert (max(most), b"".join(written().values())) == (3, b"0123456789")


@pytest.mark.parametrize(
    ("rejections", "waits", "failure"),
    [
        ([(429, "2"), (503, "7"), (503, "soon")], [2, 7, 5], None),
        ([(429, "1")] * 20, [1] * 20, None),
        ([(429, "100")] * 4, [100] * 3, r"Not now. \(HTTP 429\)"),
        ([(503, "5")] * 13, [5] * 12, "HTTP 503"),
        ([(500, "1")], [], "HTTP 500"),
    ],
)
async def test_a_rejection_is_retried_when_the_server_says(cell, rejections, waits, failure):
    responses = iter(
        [
            *(rejection(status, **{"Retry-After": wait}) for status, wait in rejections),
            web.Response(text="ok"),
        ]
    )
    cell.respond, slept = lambda _: next(responses), []
    (job,) = jobs.build(
        "speech", jobs.ServedModel("omni", False, []), "p", [prompts.PromptLine(1, "a", False, {})], {}
    )

    async def sleep(seconds):
        slept.append(seconds)

    async with client.session() as session:
        with pytest.raises(tasks.BadResponseError, match=failure) if failure else contextlib.nullcontext():
            result = await client.JobSender(session, cell.url, lambda: sum(slept), sleep).send(job)
            assert result.outputs == {tasks.AUDIO: b"ok"}
    assert slept == waits


@pytest.mark.parametrize(
    ("name", "offered"),
    [
        ("voice", ["chat", "spoken-chat", "speech", "transcription"]),
        ("chat", ["chat"]),
        ("orpheus", ["speech"]),
        ("qwen3-tts", ["speech"]),
        ("qwen3-omni", ["chat", "spoken-chat"]),
        ("minimax-h3", ["video"]),
    ],
)
def test_the_tasks_follow_from_the_pipeline(name, offered):
    (pipeline,) = loader.load((DEPLOY / f"{name}.yaml").read_bytes())
    assert models.card(resolve(pipeline.spec).graph)["tasks"] == offered


def test_a_prompt_s_files_are_written_together_or_not_at_all():
    Path("out").mkdir()
    with pytest.raises(FileNotFoundError):
        output_folder.write(Path("out"), {"0001.txt": b"text", "missing/0001.wav": b"sound"})
    assert written() == {}


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("p.txt", "Grüße\u2028dir.\n{b}"),
        ("p.jsonl", '{"text": "Grüße\u2028dir."}\n{"text": "{b}"}'),
        ("p", '{"text": "Grüße\u2028dir."}\n{"text": "{b}"}'),
    ],
)
def test_prompts_are_the_same_however_the_file_was_saved(name, data):
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        for newline in ("\n", "\r\n", "\r", " \n\t\n"):
            Path(name).write_bytes(data.replace("\n", newline).encode(encoding))
            assert [prompt.text for prompt in prompts.read(name)] == ["Grüße\u2028dir.", "{b}"]


@pytest.mark.parametrize(
    ("data", "flags", "words"),
    [
        (b"\n \n", [], "p: holds no prompts"),
        (b"fine\nGr\xfc\xdfe\n", [], "p: line 2: not text; save the file as UTF-8"),
        (b'{"text": "a"}\n\n{"text": "b",}', [], "p: line 3: not JSON"),
        (b'{"prompt": "a"}', [], "p: line 1: needs either 'text' or 'file'"),
        (b'{"text": " "}', [], "'text' must be a string that is not blank"),
        (b'{"text": "\\ud83d"}', [], "U+D83D is not text"),
        (b'{"text": "a", "vioce": "b"}', ["--task=speech"], "p: line 1: 'vioce': not supported"),
        (
            b'{"text": "a"}\n{"file": "p"}',
            ["--task=chat"],
            "p: line 2: names a file, which only transcription takes",
        ),
        (b"Clips\na.wav\nb.wav", [], "Line 2 names an audio file and line 1 does not"),
        (b"missing.wav", [], "p: line 1: missing.wav: No such file"),
        (b"a" * 20_001, ["--task=speech"], "p: line 1: 'input': String should have at most 20000"),
        (
            b"a",
            ["--task=speech", "--speed=9"],
            "The settings: 'speed': Input should be less than or equal to 4",
        ),
        (b"a", ["--temperature=nan"], "a number must be finite"),
        (b"a", ["--task=speech", "--format=wave"], "did you mean 'wav'?"),
        (b"a", ["--voice=tone"], "'voice' does not apply to chat; it needs --task spoken-chat or speech"),
        (b"a", ["--task=speach"], "did you mean 'speech'?"),
        (b"a", ["--task=transcription"], "offers only chat, spoken-chat, speech."),
        (b"a", ["--set=stream=true"], "'stream' is set by this command"),
        (b"a", ["--set=top_p"], "is not FIELD=VALUE"),
        (b"a", ["--output-dir=p"], "p: cannot write there"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_rejected_before_any_model_loads(capsys, data, flags, words):
    stages = ("thinker", "voice") if "--task=transcription" in flags else tuple(fake_pipelines.STAGES)
    Path("manifest.json").write_text(json.dumps(fake_pipelines.manifest(stages)))
    Path("p").write_bytes(data)
    assert main(["generate", "-f", "manifest.json", "--prompts=p", "--output-dir=out", *flags]) == 2
    output = capsys.readouterr()
    assert words in output.err
    assert (output.out, Path("out").exists()) == ("", False)


def test_a_server_that_is_not_there_or_names_no_task_is_reported(cell, portal, capsys):
    assert generate(cell, ["a"]) == 2
    assert "name one with --task" in capsys.readouterr().err
    gone = types.SimpleNamespace(url=cell.url)
    portal.call(cell.server.close)
    assert generate(gone, ["a"]) == 1
    assert f"Cannot use {gone.url}" in capsys.readouterr().err
    assert generate(types.SimpleNamespace(url="localhost:8000"), ["a"]) == 2


@pytest.mark.parametrize(("name", "native"), [("voice", True), ("qwen3-tts", False)])
async def test_the_runtime_is_known_behind_a_route_to_v1_alone(name, native):
    (pipeline,) = loader.load((DEPLOY / f"{name}.yaml").read_bytes())

    async def listed(_):
        return web.json_response({"data": [models.card(resolve(pipeline.spec).graph)]})

    app = web.Application()
    app.router.add_get("/v1/models", listed)
    async with test_utils.TestServer(app) as server:
        assert (await client.describe_model(str(server.make_url("/v1")))).is_native is native
