"""`omnistage plan` against a cluster, for a user who may not read everything."""

import asyncio
import json

import pytest

from omnistage.main import main
from tests.support.objects import GPU, node, pipeline
from tests.support.operator.queue_status import waiting

pytestmark = pytest.mark.processes


@pytest.mark.parametrize(("error_statuses", "change"), [({}, "This"), ({"configmaps": 403}, "NewRevision")])
async def test_plan_needs_no_right_to_read_the_running_pipeline(
    api_server, pipeline_states, tmp_path, capsys, error_statuses, change
):
    machine, file = node("a", {GPU: 6}), tmp_path / "pipeline.json"
    machine["metadata"]["namespace"] = None
    api_server.bodies, api_server.error_statuses = [*pipeline_states["serving"], machine], error_statuses
    file.write_text(json.dumps(pipeline()))
    assert await asyncio.to_thread(main, ["plan", "-f", str(file), "-o", "json"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["pipelines"][0]["rollout"]["change"] == change
    assert ("may not list any ConfigMap in default" in err) == bool(error_statuses)


async def test_plan_needs_no_right_to_list_limit_ranges(api_server, tmp_path, capsys):
    machine, file = node("a", {GPU: 2}), tmp_path / "pipeline.json"
    machine["metadata"]["namespace"] = None
    api_server.bodies, api_server.error_statuses = [machine], {"limitranges": 403}
    file.write_text(json.dumps(pipeline()))
    assert await asyncio.to_thread(main, ["plan", "-f", str(file)]) == 0
    assert "no account of any LimitRange" in capsys.readouterr().err


async def test_plan_respects_the_reservations_that_the_user_may_read(api_server, command, tmp_path):
    file = tmp_path / "pipeline.json"
    file.write_text(json.dumps(pipeline()))
    api_server.bodies = [node("a", {GPU: 2}), waiting("first", reserved={"a": 2})]
    api_server.bodies[0]["metadata"]["namespace"] = None
    status, out, _ = await command("plan", "-f", str(file))
    assert (status, "Capacity on a is reserved for team/first." in out) == (3, True)
    api_server.error_statuses = {"v1alpha1/omnipipelines": 403}
    status, _, err = await command("plan", "-f", str(file))
    assert (status, "no account of reservations in other namespaces" in err) == (0, True)
