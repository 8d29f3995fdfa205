"""Pipelines that give their devices back: suspended by their owner, or asleep for being idle."""

import asyncio

import pytest

from omnistage_api import wiring
from omnistage_api.contract.load import GatewayLoad, Reachability
from omnistage_operator import kube, names
from omnistage_operator.controller import load_scraper
from tests.support.objects import GPU, cells, ended, node, pipeline, tenant
from tests.support.operator.world import World, serving, settled

pytestmark = pytest.mark.processes

TO_ZERO = {"minReplicas": 0, "maxReplicas": 3}
NATIVE = pipeline(on=["cuda"], stages=[{"name": "voice", "autoscaling": TO_ZERO}])


def labelled(world):
    services = world.seen.of_kind("Service")
    return [kube.name_of(each) for each in services if kube.label(each, wiring.ASLEEP_LABEL) == "true"]


def count(world, name="demo-voice"):
    return world.seen.find("OmniStage", name)["spec"]["replicas"]


def asleep():
    world = settled(NATIVE, node("a", {GPU: 4}))
    world.scale("demo-voice", 0)
    assert world.settle() == ["-voice@a"]
    return world


def test_suspending_drains_the_gateway_and_then_the_stages_and_resuming_restores_the_counts():
    world = serving(3)
    world.scale("demo-voice", 2)
    world.settle()
    revision = world.served
    world.edit(suspend=True)
    assert (world.step() + world.step(), world.findings["Progressing"][:2]) == (
        ["-gateway"],
        (True, "Suspended"),
    )
    assert world.settle() == ["-thinker@a", "-voice@a", "-voice@a"]
    assert (world.reason("Ready"), world.status.accelerators, world.seen.pods) == ("Suspended", "none", [])
    assert world.findings["Progressing"][:2] == (False, "Suspended")

    world.edit(suspend=False, stageOverrides={"0": {"devices": "0,1"}})
    assert (world.settle(), world.reason("Accepted")) == ([], "InvalidSpec")
    world.edit(stageOverrides={})
    assert world.settle() == ["+thinker@a", "+voice@a", "+voice@a", "+gateway"]
    assert (world.served, world.reason("Progressing")) == (revision, "Complete")


def test_a_resumed_pipeline_starts_whole_or_not_at_all_and_only_as_it_is_now():
    world = serving(4)
    world.edit(suspend=True)
    world.settle()
    world.objects.append(tenant("t", "a", {GPU: 3}))
    world.edit(suspend=False)
    assert (world.settle(), world.reason("Placed")) == (["+gateway"], "NoRoom")
    world.objects.pop()
    world.edit(model="other")
    assert world.settle() == ["+thinker@a", "+voice@a", "+gateway", "-gateway"]


def test_a_pipeline_that_is_created_suspended_starts_nothing():
    world = World(cells(suspend=True), node("a", {GPU: 2}))
    assert (world.settle(), world.reason("Ready")) == ([], "Suspended")


def test_stages_wait_for_as_long_as_their_gateway_may_drain():
    world = serving(2, timeouts={"drainSeconds": 1000})
    world.edit(suspend=True)
    assert world.step() + world.wait(1000) == ["-gateway"]
    assert world.wait(100) == ["-thinker@a", "-voice@a"]


def test_a_retired_revision_s_service_stays_while_a_pod_may_have_videos():
    world = serving(4)
    old, keeper = world.served, world.seen.pods[1].body
    world.edit(model="other")
    while not kube.is_terminating(keeper):
        world.finish_deleting()
        world.step()
        world.start()
    world.wait(500)
    assert world.seen.of_kind("Service", old)
    world.settle()
    assert not world.seen.of_kind("Service", old)


def test_autoscaling_keeps_the_scaled_count_and_its_removal_restores_the_declared_one():
    bounds = {"minReplicas": 2, "maxReplicas": 3}
    world = serving(4, stages=[{"name": "voice", "autoscaling": bounds}])
    assert world.seen.find("OmniStage", "demo-voice")["spec"]["autoscaling"].items() >= bounds.items()
    assert count(world) == 2
    world.scale("demo-voice", 3)
    assert world.settle() == ["+voice@a"]
    world.edit(stages=[])
    assert (world.settle(), count(world)) == (["-voice@a", "-voice@a"], 1)


def test_a_role_at_zero_is_asleep_and_not_degraded_also_while_it_wakes():
    world = asleep()
    reasons = [world.reason(each) for each in ("Ready", "Progressing", "Degraded")]
    assert (reasons, labelled(world)) == (
        ["Asleep", "Complete", "Healthy"],
        [names.child("demo", world.served)],
    )
    world.scale("demo-voice", 1)
    assert (world.step() + world.step(), world.findings["Ready"][:2]) == (["+voice@a"], (True, "Asleep"))
    world.settle()
    assert (world.reason("Ready"), labelled(world)) == ("Serving", [])


def test_a_pass_writes_nothing_and_asks_for_no_early_successor_while_asleep_or_suspended():
    world = asleep()
    for suspend in (False, True):
        world.edit(suspend=suspend)
        world.settle()
        before = world.server.writes, len(world.server.events)
        world.wait(86400)
        assert ((world.server.writes, len(world.server.events)), world.memory.needs_polling) == (
            before,
            False,
        )


def test_a_role_that_cannot_wake_is_not_ready():
    world = asleep()
    world.sick = lambda pod: ended(1) if pod.stage == "voice" else None
    world.scale("demo-voice", 1)
    world.settle()
    assert world.findings["Ready"][:2] == (False, "PodFailed")


@pytest.mark.parametrize("change", [{"stageOverrides": {"1": {"max_num_seqs": 4}}}, {"model": "other"}])
def test_an_edit_wakes_a_sleeping_role_until_it_has_served(change):
    world = asleep()
    world.edit(**change)
    assert ("+voice@a" in world.step(), world.reason("Ready")) == (True, "Asleep")
    assert "-voice@a" in world.settle()
    assert (world.reason("Progressing"), labelled(world)) == ("Complete", [names.child("demo", world.served)])


def woken_by_an_edit(change):
    """The autoscaler raises the count to the new minimum."""
    world = asleep()
    world.edit(stages=[{"name": "voice", "autoscaling": TO_ZERO | {"minReplicas": 2}}], **change)
    world.objects[:] = [node("a", {GPU: 8})]
    world.scale("demo-voice", 2)
    return world


@pytest.mark.parametrize("change", [{"stageOverrides": {"1": {"max_num_seqs": 4}}}, {"model": "other"}])
def test_an_edit_that_raises_the_minimum_starts_no_pod_of_the_old_spec(change):
    world = woken_by_an_edit(change)
    history = world.step() + world.step() + world.settle()
    assert (history.count("+voice@a"), "-voice@a" in history) == (2, False)
    assert world.reason("Progressing") == "Complete"


def test_a_request_at_the_old_gateway_still_wakes_the_old_revision(monkeypatch):
    async def holding_a_request(session, asked, kind):
        return dict.fromkeys(
            asked, GatewayLoad(open=1, idle_seconds=0, wanted=[1], reachability=Reachability())
        )

    monkeypatch.setattr(load_scraper, "ask", holding_a_request)
    world = woken_by_an_edit({"model": "other"})
    (pod,) = world.seen.gateway_pods
    owner = {"kind": "ReplicaSet", "name": f"demo-gateway-{pod.revision}-5d8f", "controller": True}
    pod.body["metadata"]["ownerReferences"] = [owner]
    pod.body["status"] = pod.status | {"podIP": "127.0.0.1"}
    assert world.step().count("+voice@a") == 2
    assert asyncio.run(world.memory.gateways.poll(None, world.now))
    assert "+voice@a" in world.step()


@pytest.mark.parametrize("width", [1, 16], ids=["fails", "does not fit"])
def test_the_old_spec_wakes_if_the_edit_that_raises_the_minimum(width):
    world = woken_by_an_edit({"model": "other", "stageOverrides": {"1": {"tensor_parallel_size": width}}})
    served = world.served
    world.sick = lambda pod: ended(1) if pod.stage == "voice" and pod.revision != served else None
    world.settle()
    assert (world.reason("Ready"), world.served) == ("Serving", served)


def test_an_edit_that_does_not_fit_leaves_a_sleeping_role_ready_to_wake():
    world = asleep()
    world.edit(stageOverrides={"1": {"tensor_parallel_size": 8}})
    assert (world.settle(), world.reason("Ready"), world.reason("Degraded")) == ([], "Asleep", "NoRoom")
    world.scale("demo-voice", 1)
    assert (world.settle(), world.reason("Ready")) == (["+voice@a"], "Serving")


def test_a_drain_moves_what_is_awake_and_wakes_nothing():
    world = asleep()
    world.objects[:] = [node("a", {GPU: 4}, unschedulable=True), node("b", {GPU: 4})]
    assert world.settle() == ["+thinker@b", "-thinker@a"]
    assert ([pod.node for pod in world.seen.gateway_pods if pod.ready], world.reason("Ready")) == (
        ["a", "b"],
        "Asleep",
    )


def test_a_sleeping_pipeline_resumes_and_is_rolled_back_asleep():
    world = asleep()
    world.edit(suspend=True)
    world.settle()
    world.edit(suspend=False)
    assert (world.settle(), world.reason("Ready")) == (["+thinker@a", "+gateway"], "Asleep")
    world.sick = lambda pod: ended(1) if pod.stage == "voice" else None
    world.edit(model="other", rollout={"deadlineSeconds": 10})
    world.settle()
    world.wait(10)
    world.settle()
    assert (world.findings["Progressing"][:2], world.reason("Ready")) == ((False, "RolledBack"), "Asleep")


def test_cells_that_are_declared_at_zero_serve_once_before_they_sleep():
    world = World(cells(replicas=0, autoscaling=TO_ZERO), node("a", {GPU: 2}))
    assert world.settle() == ["+qwen3_tts@a", "+code2wav@a", "+gateway", "-qwen3_tts@a", "-code2wav@a"]
    assert (world.reason("Ready"), labelled(world)) == ("Asleep", [names.child("demo", world.served)])


def test_scaling_down_takes_the_unready_and_then_the_cordoned_and_then_the_newest():
    world = settled(pipeline(count=1), *(node(name, {GPU: 1}) for name in "abcd"))
    for replicas in (2, 3, 4):
        world.wait(1)
        world.scale("demo-thinker", replicas)
        world.settle()
    world.sick = lambda pod: ended(1) if pod.node == "b" and pod.stage else None
    world.start()
    world.scale("demo-thinker", 3)
    first = world.step()
    world.objects[0] = node("a", {GPU: 1}, unschedulable=True)
    world.scale("demo-thinker", 2)
    second = world.step()
    world.scale("demo-thinker", 1)
    assert [first, second, world.step()] == [["-thinker@b"], ["-thinker@a"], ["-thinker@d"]]
