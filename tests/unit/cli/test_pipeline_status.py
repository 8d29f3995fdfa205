"""What the commands that take a pipeline's name have in common."""

import pytest

pytestmark = pytest.mark.processes


async def test_a_status_that_no_operator_has_updated_for_a_lost_pod_is_not_believed(
    api_server, command, rollout_states
):
    lost, *others = rollout_states["pods"][::-1]
    api_server.bodies = [rollout_states["complete"], *others]
    words = f"out of date: the pod {lost['metadata']['name']} is not ready. Is the operator running"
    status, _, err = await command("rollout", "status", "demo", "--timeout", "0")
    assert (status, words in err) == (1, True)
    assert words in (await command("status", "demo"))[1]

    api_server.error_statuses = {"/pods": 403}
    assert (await command("rollout", "status", "demo", "--timeout", "0"))[0] == 0
    assert "out of date" not in (await command("status", "demo"))[1]


@pytest.mark.parametrize("words", [["status"], ["restart"], ["rollout", "status"]], ids=" ".join)
async def test_a_context_can_be_chosen(command, words):
    status, _, err = await command(*words, "demo", "--context", "staging")
    assert (status, err) == (2, "There is no OmniPipeline demo in the namespace staging.\n")
    status, _, err = await command(*words, "demo", "--context", "absent")
    assert (status, "absent" in err) == (1, True)
