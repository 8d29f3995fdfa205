"""`omnistage rollout status`, against a fake API server."""

import pytest

pytestmark = pytest.mark.processes


@pytest.mark.parametrize(
    ("state", "exits", "words"),
    [
        ("complete", 0, "demo is serving its latest spec."),
        ("asleep", 0, "demo is serving its latest spec."),
        ("edited", 1, "not up to date after 0 s. The operator has not seen the last change"),
        ("restarted", 1, "The operator has not seen the last change"),
        ("fixed", 1, "The operator has not seen the last change"),
        ("unseen", 1, "The operator has not seen the last change"),
        ("rolling", 1, "RollingOut: 0 of 1 replicas of thinker"),
        ("waiting", 3, "NoRoom: "),
        ("older operator", 1, "no condition UpToDate"),
    ],
)
async def test_rollout_status_succeeds_only_if_the_last_spec_serves(
    api_server, command, pipeline_states, rollout_states, state, exits, words
):
    api_server.bodies = pipeline_states.get(state) or [rollout_states[state], *rollout_states["pods"]]
    status, out, err = await command("rollout", "status", "demo", "--timeout", "0")
    assert status == exits
    assert words in (err if exits else out)


@pytest.mark.parametrize(
    ("last", "exits", "words"),
    [
        ("complete", 0, ""),
        ("invalid", 2, "The spec of demo is invalid: spec.pipeline"),
        ("rolled back", 1, "was rolled back. The pod"),
        ("suspended", 1, "The pipeline is suspended."),
        ("deleting", 1, "demo is being deleted."),
        (404, 1, "demo was deleted."),
        (403, 1, "status 403"),
    ],
)
async def test_rollout_status_waits_through_an_outage_until_the_outcome(
    api_server, command, rollout_states, last, exits, words
):
    steps = ["restarted", "rolling", "rolling", 503, last]
    api_server.bodies = rollout_states["pods"]
    api_server.script = [rollout_states.get(step, step) for step in steps]
    status, out, err = await command("rollout", "status", "demo")
    assert (status, api_server.script) == (exits, [])
    assert words in err
    assert sum(line.startswith("Waiting for demo.") for line in out.splitlines()) == 3


async def test_rollout_status_gives_up_at_its_timeout(api_server, command, rollout_states):
    api_server.bodies = [rollout_states["rolling"]]
    status, _, err = await command("rollout", "status", "demo", "--timeout", "1")
    assert (status, err.startswith("demo is not up to date after 1 s. RollingOut")) == (1, True)
