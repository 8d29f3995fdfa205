"""What the autoscaler writes, and what it does when a write fails."""

import asyncio

import pytest

from omnistage_operator.controller import autoscaler
from omnistage_operator.controller.api_client import ApiError
from omnistage_operator.controller.pipeline_informer import PipelineInformer
from omnistage_operator.settings import Settings
from tests.support.autoscaling import pods
from tests.support.objects import GPU, node, pipeline
from tests.support.runtime.waits import until


class Recorder:
    """An API server that responds to each patch with the same status."""

    def __init__(self, status):
        self._status, self.patches, self.events = status, [], []

    async def patch(self, body, patch):
        self.patches.append((body["metadata"]["name"], patch))
        raise ApiError("no", self._status)

    async def create(self, event):
        self.events.append((event["type"], event["reason"], event["message"]))


@pytest.fixture(scope="module")
def too_few():
    stages = [{"name": "voice", "autoscaling": {"maxReplicas": 2}}]
    simulation = pods.running(pipeline(stages=stages), node("a", {GPU: 2}))
    simulation.scale("demo-voice", 0)
    simulation.settle()
    return pods.objects(simulation)


@pytest.mark.parametrize(
    ("status", "events"),
    [
        (409, []),
        (
            403,
            [("Warning", "NotScaled", "Left demo-voice at 0: the API server did not accept the change: no.")],
        ),
    ],
    ids=["someone else has scaled it", "it is forbidden"],
)
async def test_a_write_names_its_version_and_is_tried_again(monkeypatch, too_few, status, events):
    monkeypatch.setattr(autoscaler, "_TICK_SECONDS", 0.001)
    api = Recorder(status)
    informer = PipelineInformer(Settings())
    for body in too_few:
        informer.see(body | {"metadata": body["metadata"] | {"resourceVersion": "7"}})
    async with asyncio.TaskGroup() as tasks:
        task = tasks.create_task(autoscaler.Autoscaler(api, informer).run())
        await until(lambda: len(api.patches) > 2)
        task.cancel()
    assert api.patches[0] == ("demo-voice", {"metadata": {"resourceVersion": "7"}, "spec": {"replicas": 1}})
    assert api.events == events
