"""`omnistage bench` against both real gateways, which run in a thread beside it."""

import asyncio
import contextlib
import functools
import json
import signal
import socket
from pathlib import Path

import pytest

from omnistage.main import main
from omnistage_api.contract.cell_member import API_PORT
from omnistage_runtime.connectors import handshake
from omnistage_runtime.gateway.common.api_keys import ApiKeys
from omnistage_runtime.gateway.common.options import GatewayOptions
from omnistage_runtime.gateway.proxy.heads import HeadEndpoint
from tests.support.runtime import commands, either_gateway, fake_heads, fake_pipelines, metrics_page, waits
from tests.support.vllm_omni import fake_cells, servers

pytestmark = [pytest.mark.processes, pytest.mark.timeout(60)]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)


@pytest.fixture
def native(portal, tmp_path):
    """Starts a pipeline of doubles. It takes `Options`, and the arguments of `fake_pipelines.manifest`."""

    async def start(names=("voice",), options=None, **sizing):
        (tmp_path / "token").write_text("secret")
        membership = handshake.Membership("r1", tmp_path / "token")
        pipeline = either_gateway.NativeGateway(
            membership, options or GatewayOptions(), 0, fake_pipelines.manifest(names, **sizing)
        )
        stack.callback(portal.call, pipeline.close)
        await asyncio.gather(*map(pipeline.add, names))
        return pipeline

    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **more: portal.call(functools.partial(start, *arguments, **more))


@pytest.fixture
def proxy_servers(portal):
    yield (proxy_servers := fake_heads.ProxyServers())
    portal.call(proxy_servers.close)


@pytest.fixture
def bench(capsys):
    """Gives the exit status and the report."""

    def run(server, *flags, lines=()):
        status = main(["bench", "--url", server.url, "-o", "json", *flags, *prompts(lines)])
        output = capsys.readouterr()
        assert output.out, output.err
        return status, json.loads(output.out)

    return run


def prompts(lines):
    Path("p.txt").write_text("\n".join(lines))
    return ["--prompts=p.txt"] if lines else []


def counts(level):
    return level["complete"], level["refused"], level["failed"]


def total(level, rate):
    return pytest.approx(level[rate] * level["seconds"])


def test_each_level_has_a_warm_up_that_is_not_counted(native, bench):
    pipeline = native()
    status, found = bench(
        pipeline, "--streams=1,3", "--requests=10", "--voice=tone", lines=["a b", "a b c d"]
    )
    assert (status, found["task"], found["buffer_seconds"], found["interrupted"]) == (
        0,
        "speech",
        0.05,
        False,
    )
    assert [params["voice"] for params in pipeline.engine("voice").admitted] == ["tone"] * (1 + 10 + 3 + 10)
    assert [level["streams"] for level in found["levels"]] == [1, 3]
    for level in found["levels"]:
        assert (counts(level), total(level, "audio_seconds_per_second")) == ((10, 0, 0), 3)
        first = level["spreads"]["first_audio_seconds"]
        assert (first["count"], first["p99"]) == (10, None)
        assert 0 < first["median"] <= first["p90"] <= first["max"]


@pytest.mark.parametrize("rate", [8000, 44_100])
def test_the_sample_rate_is_read_from_the_stream(native, bench, rate):
    _, found = bench(native(), "--requests=1", f"--set=sample_rate={rate}", lines=["a b c d e"])
    (level,) = found["levels"]
    assert (level["sample_rates"], total(level, "audio_seconds_per_second")) == ([rate], 0.5)


def test_a_pipeline_that_can_speak_its_responses_does_unless_told_otherwise(native, bench):
    pipeline = native(tuple(fake_pipelines.STAGES))
    status, found = bench(pipeline, "--requests=4", "--max-tokens=3")
    (level,) = found["levels"]
    assert (status, found["task"], found["prompts"]) == (0, "spoken-chat", None)
    assert (total(level, "tokens_per_second"), total(level, "audio_seconds_per_second")) == (12, 1.2)
    assert {"first_token_seconds", "first_audio_seconds"} < level["spreads"].keys()

    status, found = bench(pipeline, "--task=chat", lines=["one two three"])
    (level,) = found["levels"]
    assert (status, counts(level), total(level, "tokens_per_second")) == (0, (20, 0, 0), 60)
    assert (found["settings"], level["gaps"]) == ({"max_tokens": 128}, None)
    assert level["spreads"]["first_token_seconds"]["count"] == 20


def test_an_engine_that_stutters_has_gaps_which_a_long_buffer_hides(native, bench):
    pipeline = native(voice={"engine_args": {"delay": 0.3}})
    flags = ("--streams=2", "--requests=2", "--warmup=0")
    (level,) = bench(pipeline, *flags, lines=["a b c d"])[1]["levels"]
    assert (counts(level), level["gaps"]["answers"]) == ((2, 0, 0), 2)
    assert level["spreads"]["real_time_factor"]["median"] > 2
    (level,) = bench(pipeline, *flags, "--buffer-ms=60000", lines=["a b c d"])[1]["levels"]
    assert level["gaps"] == {"answers": 0, "count": 0, "seconds": 0, "longest_seconds": 0}


def test_failures_and_timeouts_are_in_no_figure(native, bench):
    lines = ["one two", "fail@voice", "a b c fail@voice", "a b c pause@voice"]
    status, found = bench(native(), "--requests=4", "--warmup=0", "--timeout=2", lines=lines)
    (level,) = found["levels"]
    assert (status, counts(level), total(level, "audio_seconds_per_second")) == (1, (1, 0, 3), 0.2)
    assert {spread["count"] for spread in level["spreads"].values()} == {1}
    early, late, slow = level["failures"]
    assert (early, slow) == (
        f"{late} (HTTP 500)",
        "The response was not complete after 2 s; --timeout sets that limit.",
    )
    assert "The stage voice failed" in late


def test_a_stage_that_dies_in_mid_stream_leaves_no_complete_response(native, portal, bench):
    async def kill():
        async def has_spoken():
            page = await (await pipeline.http.get("/metrics")).text()
            return metrics_page.metric(page, "omnistage_first_output_seconds_count", modality="audio")

        async def has_spoken_again():
            return await has_spoken() > before

        before = await has_spoken()
        watching.set()
        await waits.until(has_spoken_again)
        await pipeline.kill("voice")

    pipeline, watching = native(), asyncio.Event()
    killing = portal.start_task_soon(kill)
    portal.call(watching.wait)
    status, found = bench(pipeline, "--requests=1", "--warmup=0", lines=["a b c pause@voice"])
    killing.result()
    (level,) = found["levels"]
    assert (status, counts(level), level["spreads"]) == (1, (0, 0, 1), {})
    (cause,) = level["failures"]
    assert "voice" in cause


def test_an_overloaded_gateway_s_rejections_are_counted_apart(native, portal, bench):
    async def refusals():
        page = await (await pipeline.http.get("/metrics")).text()
        return metrics_page.metric(page, "omnistage_responses_total", status="429")

    async def release():
        async def both_refused():
            return await refusals() == before + 2

        await waits.until(both_refused)
        pipeline.engine("voice").resume.set()

    pipeline = native(options=GatewayOptions(max_requests=2))
    before = portal.call(refusals)
    releasing = portal.start_task_soon(release)
    status, found = bench(pipeline, "--streams=4", "--requests=4", "--warmup=0", lines=["a pause@voice"])
    releasing.result()
    (level,) = found["levels"]
    assert (status, counts(level), level["spreads"]["request_seconds"]["count"]) == (3, (2, 2, 0), 2)
    assert level["refusals"] == {"The gateway has 2 requests in flight. Try again shortly. (HTTP 429)": 2}


def test_ctrl_c_prints_what_there_is(native, portal, tmp_path):
    pipeline = native()
    flags = ["--warmup=0", "--streams=1,2", "-o", "json", *prompts(["a", "b", "c pause@voice"])]
    with commands.Command(tmp_path, "-m", "omnistage", "bench", "--url", pipeline.url, *flags) as command:
        portal.call(waits.until, lambda: len(pipeline.engine("voice").admitted) == 3)
        command.process.send_signal(signal.SIGINT)
        assert command.finish() == 130
    found = json.loads(command.output.partition("\n")[2])
    assert (found["interrupted"], [counts(level) for level in found["levels"]]) == (True, [(2, 0, 0)])
    portal.call(pipeline.has_open, 0)


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--url=localhost:8000"], 2, "is not an address like"),
        (["--model=other"], 2, "serves only 'doubles'"),
        (["--task=speach"], 2, "did you mean 'speech'?"),
        (["--task=image"], 2, "cannot measure 'image'"),
        (["--task=chat"], 2, "offers only speech"),
        (["--streams=1,8", "--requests=4"], 2, "4 cannot keep 8 streams open"),
        (["--prompts=missing"], 2, "missing: No such file"),
        (["--set=format=mp3"], 2, "'format' is set by this command"),
        (["--set=vioce=a"], 2, "'vioce': not supported"),
        (
            ["--voice=nobody"],
            1,
            "warm-up failed, with the task speech: There is no voice 'nobody'. (HTTP 400)",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_named_and_nothing_is_measured(native, capsys, flags, status, words):
    pipeline = native()
    assert main(["bench", "--url", pipeline.url, *flags]) == status
    output = capsys.readouterr()
    assert (words in output.err, output.out) == (True, ""), output.err
    assert len(pipeline.engine("voice").admitted) <= 1


def test_a_url_with_no_pipeline_or_none_to_measure_is_reported(native, capsys):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert main(["bench", "--url", "http://{}:{}".format(*closed.getsockname())]) == 1
    assert "Cannot connect" in capsys.readouterr().err
    url = native(("ear",)).url
    assert main(["bench", "--url", f"{url}/wrong"]) == 1
    assert "Not Found" in capsys.readouterr().err
    assert main(["bench", "--url", url]) == 2
    assert "offers transcription; only these can be measured" in capsys.readouterr().err


def test_the_key_is_taken_from_the_environment(native, bench, monkeypatch, capsys):
    Path("keys").write_text("sk-right")
    pipeline = native(options=GatewayOptions(keys=ApiKeys(Path("keys"))))
    monkeypatch.setenv("OPENAI_API_KEY", "sk-wrong")
    assert main(["bench", "--url", pipeline.url]) == 1
    assert "set OPENAI_API_KEY to one of its API keys" in capsys.readouterr().err
    monkeypatch.setenv("OPENAI_API_KEY", "sk-right")
    assert bench(pipeline, "--requests=1")[0] == 0


def gateway(portal, proxy_servers, head, **options):
    async def start():
        return proxy_servers.gateway(head, **options)

    return portal.call(start)


def test_a_cell_is_measured_through_its_gateway(portal, proxy_servers, bench, tmp_path):
    async def start():
        cell.plan(layout="SinglePod").start()
        await cell.ready()

    (tmp_path / "cell").mkdir()
    cell = fake_cells.Cell(tmp_path / "cell")
    try:
        portal.call(start)
        front = gateway(portal, proxy_servers, HeadEndpoint("a", cell.host(0), API_PORT))
        status, found = bench(front, "--task=speech", "--streams=2", "--requests=4", lines=["Hello"])
    finally:
        portal.call(cell.kill)
    (level,) = found["levels"]
    assert (status, counts(level), level["sample_rates"]) == (0, (4, 0, 0), [24_000])
    assert total(level, "audio_seconds_per_second") == 2


@pytest.mark.parametrize(
    ("task", "dies", "cause"),
    [
        ("chat", True, "cell"),
        ("chat", False, "The stream ended before the response was complete."),
        ("speech", False, "The response is audio/pcm, and not a stream of events."),
    ],
)
def test_a_cell_s_broken_response_is_a_failure(portal, proxy_servers, bench, task, dies, cause):
    async def answer():
        (stream := await cell.streams.get()).send(fake_heads.delta("one"))
        await waits.until(stream.pieces.empty)
        cell.die() if dies else stream.send(None)

    cell = portal.call(proxy_servers.cell, "a")
    portal.start_task_soon(answer)
    status, found = bench(
        gateway(portal, proxy_servers, cell.head), f"--task={task}", "--requests=1", "--warmup=0"
    )
    (level,) = found["levels"]
    assert (status, counts(level)) == (1, (0, 0, 1))
    assert cause in next(iter(level["failures"]))


@pytest.mark.upstream
@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.parametrize(
    ("model", "flags", "seconds"),
    [
        ("qwen3_tts", ["--task=speech", "--voice=tiny", "--set=max_new_tokens=13"], 0.96),
        ("qwen3_omni", ["--task=spoken-chat", "--max-tokens=12"], 1.92),
    ],
)
def test_vllm_omni_s_own_streams_are_understood(
    portal, proxy_servers, bench, tmp_path, model, flags, seconds
):
    with servers.cell(servers.manifest(model), layout="SinglePod", folder=tmp_path) as cell:
        head = HeadEndpoint("a", cell.client.base_url.host, API_PORT)
        status, found = bench(gateway(portal, proxy_servers, head, model=cell.model), "--requests=2", *flags)
    (level,) = found["levels"]
    assert (status, counts(level), level["sample_rates"]) == (0, (2, 0, 0), [24_000])
    assert level["audio_seconds_per_second"] * level["seconds"] == pytest.approx(2 * seconds, abs=0.1)
