"""What the conditions say about changes, crashes and sleep, on virtual time."""

import pytest

from omnistage_api import wiring
from tests.support.objects import GPU, cells, ended, node, pipeline
from tests.support.operator.world import World, serving, settled

SLEEPY = {"minReplicas": 0, "maxReplicas": 4}
runtimes = pytest.mark.parametrize("manifest", [pipeline(on=["cuda"]), cells()], ids=["native", "cells"])


def up_to_date(world):
    return world.findings["UpToDate"][:2]


def crash_new_pods(world, message):
    status = ended(1, message, finishedAt="2030-01-01T00:00:00Z")
    world.sick = lambda pod: status if pod.stage and pod.revision != world.served else None


@runtimes
@pytest.mark.parametrize(
    "change",
    [
        World.restart,
        lambda world: world.edit(model="other"),
        lambda world: world.edit(stageOverrides={"1": {"max_num_seqs": 4}}),
        lambda world: world.edit(gateway={"replicas": 2}),
    ],
    ids=["restart", "revision", "sizing", "gateway"],
)
def test_a_change_is_up_to_date_only_once_no_old_pod_gets_requests(manifest, change):
    world = settled(manifest, node("a", {GPU: 4}))
    assert up_to_date(world) == (True, "Complete")
    change(world)
    world.step()
    assert (up_to_date(world), world.reason("Ready")) == ((False, "RollingOut"), "Serving")
    for _ in range(10):
        world.start()
        world.step()
        if world.findings["UpToDate"].is_true:
            break
        assert world.reason("UpToDate") == "RollingOut"
    assert up_to_date(world) == (True, "Complete")
    gateways = {pod.uid for pod in world.seen.gateway_pods if pod.ready}
    world.settle()
    assert gateways == {pod.uid for pod in world.seen.gateway_pods}


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        ({"pipeline": "no_such"}, "InvalidSpec"),
        ({"model": "other"}, "WaitingForRoom"),
        ({"stageOverrides": {"1": {"num_replicas": 2}}}, "NoRoom"),
        ({"stages": [{"name": "voice", "autoscaling": {"minReplicas": 2, "maxReplicas": 2}}]}, "RollingOut"),
    ],
)
def test_an_edit_that_is_not_in_force_is_not_up_to_date_though_the_pipeline_is_ready(edit, reason):
    world = serving(2)
    world.edit(**edit)
    world.step()
    assert (up_to_date(world), world.reason("Ready")) == ((False, reason), "Serving")


def test_a_pipeline_that_does_not_serve_is_not_up_to_date():
    world = World(pipeline(pipeline="no_such"))
    world.settle()
    assert up_to_date(world) == (False, "InvalidSpec")
    world = serving(2)
    world.scale("demo-voice", 0)
    world.settle()
    assert up_to_date(world) == (False, "ScaledToZero")
    world.edit(suspend=True)
    world.settle()
    assert up_to_date(world) == (False, "Suspended")


@pytest.mark.parametrize("replicas", [0, 4])
def test_autoscaling_leaves_a_pipeline_up_to_date(replicas):
    world = serving(2, stages=[{"name": "voice", "autoscaling": SLEEPY}])
    world.scale("demo-voice", replicas)
    world.settle()
    assert up_to_date(world) == (True, "Complete")


@runtimes
@pytest.mark.parametrize("message", ["KeyError: 'x'", f"KeyError: 'x'{wiring.LOG_MARK}a line"])
def test_a_rollback_quotes_the_deleted_pod_and_does_not_point_at_its_logs(manifest, message):
    world = settled(manifest, node("a", {GPU: 4}))
    crash_new_pods(world, message)
    world.edit(model="other", rollout={"deadlineSeconds": 100})
    for _ in range(10):
        if world.reason("Degraded") == "RolledBack":
            break
        world.server.events.clear()
        world.start()
        world.finish_deleting()
        world.wait(30)
    assert "kubectl logs" not in repr([world.server.status, world.server.events])
    world.settle()
    assert up_to_date(world) == (False, "RolledBack")
    assert "KeyError: 'x'" in world.findings["UpToDate"].message


@runtimes
def test_a_restart_after_a_crash_is_no_rollout(manifest):
    world = settled(manifest, node("a", {GPU: 4}))
    world.seen.pods[0].body["status"] = ended(1, "boom", finishedAt="2030-01-01T00:00:00Z")
    for _ in range(3):
        world.step()
        assert world.findings["Progressing"][:2] == (True, "Recovering")
        assert up_to_date(world) == (False, "PodFailed")
        assert world.findings["Degraded"].message.count("boom") == 1


def test_scaling_is_no_rollout():
    world = serving(3)
    for replicas, reason in ((2, "Starting"), (1, "Terminating")):
        world.scale("demo-voice", replicas)
        for _ in range(2):
            world.step()
            assert world.findings["Progressing"][:2] == (True, reason)
        world.settle()


@pytest.mark.parametrize(
    ("stages", "sentence"),
    [
        (["voice"], "voice is asleep, and the next request wakes it."),
        (["relay", "voice"], "relay and voice are asleep, and the next request wakes them."),
        (
            ["thinker", "relay", "voice"],
            "thinker, relay and voice are asleep, and the next request wakes them.",
        ),
    ],
)
def test_the_sleeping_stages_are_listed_in_a_sentence(stages, sentence):
    world = serving(3, count=3, stages=[{"name": name, "autoscaling": SLEEPY} for name in stages])
    for name in stages:
        world.scale(f"demo-{name}", 0)
    world.settle()
    assert world.findings["Ready"].message == f"The gateway is ready. {sentence}"


@pytest.mark.parametrize("more", [{}, {"model": "other"}], ids=["alone", "with a new revision"])
def test_an_edit_that_removes_the_api_keys_is_up_to_date_only_once_the_gateway_has_none(more):
    world = serving(4, gateway={"apiKeySecret": {"name": "api-keys", "key": "keys"}})
    world.edit(gateway={}, **more)
    for _ in range(10):
        world.step()
        if world.findings["UpToDate"].is_true:
            break
        world.start()
        world.finish_deleting()
    assert up_to_date(world) == (True, "Complete")
    assert "api-keys" not in repr(world.seen.of_kind("Deployment", world.served))
