"""`omnistage restart`, against a fake API server."""

import pytest

pytestmark = pytest.mark.processes


async def test_a_restart_that_no_operator_has_seen_fails(api_server, command, rollout_states):
    api_server.bodies = [rollout_states["complete"]]
    status, _, err = await command("restart", "demo")
    assert (status, "The operator has not seen the last change" in err) == (1, True)
