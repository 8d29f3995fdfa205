"""`omnistage status`, against a fake API server."""

import asyncio
import json

import pytest

from omnistage.main import main
from tests.support.autoscaling import pods

pytestmark = pytest.mark.processes


@pytest.fixture
def status(api_server, capsys):
    async def run(*arguments, exits=0):
        assert await asyncio.to_thread(main, ["status", *(arguments or ["demo"])]) == exits
        out, err = capsys.readouterr()
        return err if exits else out

    return run


def rows(text):
    return [" ".join(line.split()) for line in text.splitlines()]


async def test_it_shows_the_graph_and_names_the_bottleneck(api_server, status, pipeline_states):
    api_server.bodies = pipeline_states["serving"]
    api_server.rates = {
        "voice": pods.SATURATED,
        ":9100": {"admitted": 2, "busy_seconds": 0.1, "queue_seconds": 2},
    }
    shown = rows(await status())
    assert "thinker gateway text 1/1 - 10% 2 2.0 1.0 s 0% 0%" in shown
    assert "relay thinker (SharedMemory) - 1/1 - 0% 0 0.0 0.0 s 0% 0%" in shown
    assert "voice relay (Tcp) audio 2/2 0 to 4 100% 4 2.0 2.0 s 0% 0%" in shown
    assert "The bottleneck is voice: requests wait 2.0 s in the queue." in shown
    assert any(line.startswith("The queue of thinker waits on") for line in shown)
    assert any(line.endswith("thinker+relay Ready 0 a 1 cuda") for line in shown)
    report = json.loads(await status("demo", "-o", "json"))
    assert report["bottleneck"] == {"stage": "voice", "why": "requests wait 2.0 s in the queue"}
    assert report["stages"][2]["inputs"] == [{"from": 1, "connector": "TcpConnector"}]
    assert [(pod["state"], pod["open"]) for pod in report["gateways"]] == [("Ready", 3)]


async def test_cells_are_measured_as_a_whole(api_server, status, pipeline_states):
    api_server.bodies = pipeline_states["cells"]
    api_server.rates = {"cell": pods.SATURATED}
    shown = rows(await status())
    assert "(the cells) 2/2 - 100% 4 2.0 2.0 s 0% 0%" in shown
    assert "The bottleneck is code2wav: requests wait 2.0 s in the queue." in shown
    assert any(line.startswith("code2wav ") and "(Omnistage" in line for line in shown)


@pytest.mark.parametrize(
    ("error_statuses", "note", "measured"),
    [
        ({"/proxy/": 403}, "you may not `get` pods/proxy", 0),
        ({":9102/proxy/": 503}, "cannot be reached through the API server: no route to host", 2),
        ({"/configmaps": 403}, "You may not list configmaps", 3),
    ],
)
async def test_what_cannot_be_read_is_noted_and_the_rest_is_shown(
    api_server, status, pipeline_states, error_statuses, note, measured
):
    api_server.bodies, api_server.error_statuses = pipeline_states["serving"], error_statuses
    report = json.loads(await status("demo", "-o", "json"))
    assert report["notes"]
    assert all(note in shown for shown in report["notes"])
    assert (len(report["pods"]), sum(bool(stage["load"]) for stage in report["stages"])) == (3, measured)


@pytest.mark.parametrize(
    ("state", "starts"),
    [
        ("waiting", ["default/demo: NoRoom, native", "voice relay audio 0/2 0 to 4", "Placed False NoRoom"]),
        ("asleep", ["default/demo: Asleep", "voice relay audio asleep 0 to 4"]),
        ("suspended", ["default/demo: Suspended", "voice relay audio suspended 0 to 4"]),
        ("unseen", ["default/demo", "It has no status yet. Is the operator running?"]),
    ],
)
async def test_a_pipeline_that_does_not_serve_is_shown_too(
    api_server, status, pipeline_states, state, starts
):
    api_server.bodies = pipeline_states[state]
    shown = rows(await status())
    assert [start for start in starts if not any(line.startswith(start) for line in shown)] == [], shown


async def test_mistakes_and_failures_have_their_exit_statuses(api_server, status):
    assert (
        await status("demo", "-n", "other", exits=2)
        == "There is no OmniPipeline demo in the namespace other.\n"
    )
    assert "cannot be the name of an OmniPipeline" in await status("omnipipeline/demo", exits=2)
    api_server.error_statuses = {"/omnipipelines": 500}
    assert await status(exits=1) == "no route to host\n"


@pytest.mark.parametrize(
    ("state", "exits", "line"),
    [
        ("invalid", 2, "UpToDate False InvalidSpec"),
        ("rolled back", 1, "UpToDate False RolledBack"),
        ("fixed", 0, "These conditions are out of date."),
    ],
)
async def test_status_shows_a_rejected_spec_and_fails(
    api_server, command, rollout_states, state, exits, line
):
    api_server.bodies = [rollout_states[state]]
    status, out, _ = await command("status", "demo")
    assert status == exits
    assert any(row.startswith(line) for row in rows(out))
