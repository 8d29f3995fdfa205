"""Pipelines that free their devices: suspended by their owner, or scaled to zero while idle."""

import asyncio

import pytest

from omnistage_api import wiring
from omnistage_api.contract.load import GatewayLoad, Reachability
from omnistage_operator import kube, names
from omnistage_operator.controller import load_scraper
from tests.support.objects import GPU, cells, ended, node, pipeline, tenant
from tests.support.operator.simulated_cluster import Simulation, serving, settled

pytestmark = pytest.mark.processes

TO_ZERO = {"minReplicas": 0, "maxReplicas": 3}
NATIVE = pipeline(on=["cuda"], stages=[{"name": "voice", "autoscaling": TO_ZERO}])


def labelled(simulation):
    services = simulation.observed.of_kind("Service")
    return [
        kube.name_of(service) for service in services if kube.label(service, wiring.ASLEEP_LABEL) == "true"
    ]


def count(simulation, name="demo-voice"):
    return simulation.observed.find("OmniStage", name)["spec"]["replicas"]


def asleep():
    simulation = settled(NATIVE, node("a", {GPU: 4}))
    simulation.scale("demo-voice", 0)
    assert simulation.settle() == ["-voice@a"]
    return simulation


def test_suspending_drains_the_gateway_and_then_the_stages_and_resuming_restores_the_counts():
    simulation = serving(3)
    simulation.scale("demo-voice", 2)
    simulation.settle()
    revision = simulation.served
    simulation.edit(suspend=True)
    assert (simulation.step() + simulation.step(), simulation.conditions["Progressing"][:2]) == (
        ["-gateway"],
        (True, "Suspended"),
    )
    assert simulation.settle() == ["-thinker@a", "-voice@a", "-voice@a"]
    assert (simulation.reason("Ready"), simulation.status.accelerators, simulation.observed.pods) == (
        "Suspended",
        "none",
        [],
    )
    assert simulation.conditions["Progressing"][:2] == (False, "Suspended")

    simulation.edit(suspend=False, stageOverrides={"0": {"devices": "0,1"}})
    assert (simulation.settle(), simulation.reason("Accepted")) == ([], "InvalidSpec")
    simulation.edit(stageOverrides={})
    assert simulation.settle() == ["+thinker@a", "+voice@a", "+voice@a", "+gateway"]
    assert (simulation.served, simulation.reason("Progressing")) == (revision, "Complete")


def test_a_resumed_pipeline_starts_whole_or_not_at_all_and_only_as_it_is_now():
    simulation = serving(4)
    simulation.edit(suspend=True)
    simulation.settle()
    simulation.objects.append(tenant("t", "a", {GPU: 3}))
    simulation.edit(suspend=False)
    assert (simulation.settle(), simulation.reason("Placed")) == (["+gateway"], "NoRoom")
    simulation.objects.pop()
    simulation.edit(model="other")
    assert simulation.settle() == ["+thinker@a", "+voice@a", "+gateway", "-gateway"]


def test_a_pipeline_that_is_created_suspended_starts_nothing():
    simulation = Simulation(cells(suspend=True), node("a", {GPU: 2}))
    assert (simulation.settle(), simulation.reason("Ready")) == ([], "Suspended")


def test_stages_wait_for_as_long_as_their_gateway_may_drain():
    simulation = serving(2, timeouts={"drainSeconds": 1000})
    simulation.edit(suspend=True)
    assert simulation.step() + simulation.wait(1000) == ["-gateway"]
    assert simulation.wait(100) == ["-thinker@a", "-voice@a"]


def test_a_retired_revision_s_service_stays_while_a_pod_may_have_videos():
    simulation = serving(4)
    old, keeper = simulation.served, simulation.observed.pods[1].body
    simulation.edit(model="other")
    while not kube.is_terminating(keeper):
        simulation.finish_deleting()
        simulation.step()
        simulation.start()
    simulation.wait(500)
    assert simulation.observed.of_kind("Service", old)
    simulation.settle()
    assert not simulation.observed.of_kind("Service", old)


def test_autoscaling_keeps_the_scaled_count_and_its_removal_restores_the_declared_one():
    bounds = {"minReplicas": 2, "maxReplicas": 3}
    simulation = serving(4, stages=[{"name": "voice", "autoscaling": bounds}])
    assert (
        simulation.observed.find("OmniStage", "demo-voice")["spec"]["autoscaling"].items() >= bounds.items()
    )
    assert count(simulation) == 2
    simulation.scale("demo-voice", 3)
    assert simulation.settle() == ["+voice@a"]
    simulation.edit(stages=[])
    assert (simulation.settle(), count(simulation)) == (["-voice@a", "-voice@a"], 1)


def test_a_role_at_zero_is_asleep_and_not_degraded_also_while_it_wakes():
    simulation = asleep()
    reasons = [simulation.reason(type_) for type_ in ("Ready", "Progressing", "Degraded")]
    assert (reasons, labelled(simulation)) == (
        ["Asleep", "Complete", "Healthy"],
        [names.child("demo", simulation.served)],
    )
    simulation.scale("demo-voice", 1)
    assert (simulation.step() + simulation.step(), simulation.conditions["Ready"][:2]) == (
        ["+voice@a"],
        (True, "Asleep"),
    )
    simulation.settle()
    assert (simulation.reason("Ready"), labelled(simulation)) == ("Serving", [])


def test_a_reconcile_writes_nothing_and_asks_for_no_early_replacement_while_asleep_or_suspended():
    simulation = asleep()
    for suspend in (False, True):
        simulation.edit(suspend=suspend)
        simulation.settle()
        before = simulation.server.writes, len(simulation.server.events)
        simulation.wait(86400)
        assert (
            (simulation.server.writes, len(simulation.server.events)),
            simulation.result.needs_polling,
        ) == (
            before,
            False,
        )


def test_a_role_that_cannot_wake_is_not_ready():
    simulation = asleep()
    simulation.sick = lambda pod: ended(1) if pod.stage == "voice" else None
    simulation.scale("demo-voice", 1)
    simulation.settle()
    assert simulation.conditions["Ready"][:2] == (False, "PodFailed")


@pytest.mark.parametrize("change", [{"stageOverrides": {"1": {"max_num_seqs": 4}}}, {"model": "other"}])
def test_an_edit_wakes_a_sleeping_role_until_it_has_served(change):
    simulation = asleep()
    simulation.edit(**change)
    assert ("+voice@a" in simulation.step(), simulation.reason("Ready")) == (True, "Asleep")
    assert "-voice@a" in simulation.settle()
    assert (simulation.reason("Progressing"), labelled(simulation)) == (
        "Complete",
        [names.child("demo", simulation.served)],
    )


def woken_by_an_edit(change):
    """The autoscaler raises the count to the new minimum."""
    simulation = asleep()
    simulation.edit(stages=[{"name": "voice", "autoscaling": TO_ZERO | {"minReplicas": 2}}], **change)
    simulation.objects[:] = [node("a", {GPU: 8})]
    simulation.scale("demo-voice", 2)
    return simulation


@pytest.mark.parametrize("change", [{"stageOverrides": {"1": {"max_num_seqs": 4}}}, {"model": "other"}])
def test_an_edit_that_raises_the_minimum_starts_no_pod_of_the_old_spec(change):
    simulation = woken_by_an_edit(change)
    history = simulation.step() + simulation.step() + simulation.settle()
    assert (history.count("+voice@a"), "-voice@a" in history) == (2, False)
    assert simulation.reason("Progressing") == "Complete"


def test_a_request_at_the_old_gateway_still_wakes_the_old_revision(monkeypatch):
    async def holding_a_request(session, asked, kind):
        return dict.fromkeys(
            asked, GatewayLoad(open=1, idle_seconds=0, wanted=[1], reachability=Reachability())
        )

    monkeypatch.setattr(load_scraper, "ask", holding_a_request)
    simulation = woken_by_an_edit({"model": "other"})
    (pod,) = simulation.observed.gateway_pods
    owner = {"kind": "ReplicaSet", "name": f"demo-gateway-{pod.revision}-5d8f", "controller": True}
    pod.body["metadata"]["ownerReferences"] = [owner]
    pod.body["status"] = pod.status | {"podIP": "127.0.0.1"}
    assert simulation.step().count("+voice@a") == 2
    assert asyncio.run(simulation.memory.gateways.poll(None, simulation.now))
    assert "+voice@a" in simulation.step()


@pytest.mark.parametrize("width", [1, 16], ids=["fails", "does not fit"])
def test_the_old_spec_wakes_if_the_edit_that_raises_the_minimum(width):
    simulation = woken_by_an_edit(
        {"model": "other", "stageOverrides": {"1": {"tensor_parallel_size": width}}}
    )
    served = simulation.served
    simulation.sick = lambda pod: ended(1) if pod.stage == "voice" and pod.revision != served else None
    simulation.settle()
    assert (simulation.reason("Ready"), simulation.served) == ("Serving", served)


def test_an_edit_that_does_not_fit_leaves_a_sleeping_role_ready_to_wake():
    simulation = asleep()
    simulation.edit(stageOverrides={"1": {"tensor_parallel_size": 8}})
    assert (simulation.settle(), simulation.reason("Ready"), simulation.reason("Degraded")) == (
        [],
        "Asleep",
        "NoRoom",
    )
    simulation.scale("demo-voice", 1)
    assert (simulation.settle(), simulation.reason("Ready")) == (["+voice@a"], "Serving")


def test_a_drain_moves_what_is_awake_and_wakes_nothing():
    simulation = asleep()
    simulation.objects[:] = [node("a", {GPU: 4}, unschedulable=True), node("b", {GPU: 4})]
    assert simulation.settle() == ["+thinker@b", "-thinker@a"]
    assert (
        [pod.node for pod in simulation.observed.gateway_pods if pod.ready],
        simulation.reason("Ready"),
    ) == (
        ["a", "b"],
        "Asleep",
    )


def test_a_sleeping_pipeline_resumes_and_is_rolled_back_asleep():
    simulation = asleep()
    simulation.edit(suspend=True)
    simulation.settle()
    simulation.edit(suspend=False)
    assert (simulation.settle(), simulation.reason("Ready")) == (["+thinker@a", "+gateway"], "Asleep")
    simulation.sick = lambda pod: ended(1) if pod.stage == "voice" else None
    simulation.edit(model="other", rollout={"deadlineSeconds": 10})
    simulation.settle()
    simulation.wait(10)
    simulation.settle()
    assert (simulation.conditions["Progressing"][:2], simulation.reason("Ready")) == (
        (False, "RolledBack"),
        "Asleep",
    )


def test_cells_that_are_declared_at_zero_serve_once_before_they_sleep():
    simulation = Simulation(cells(replicas=0, autoscaling=TO_ZERO), node("a", {GPU: 2}))
    assert simulation.settle() == ["+qwen3_tts@a", "+code2wav@a", "+gateway", "-qwen3_tts@a", "-code2wav@a"]
    assert (simulation.reason("Ready"), labelled(simulation)) == (
        "Asleep",
        [names.child("demo", simulation.served)],
    )


def test_scaling_down_takes_the_unready_and_then_the_cordoned_and_then_the_newest():
    simulation = settled(pipeline(count=1), *(node(name, {GPU: 1}) for name in "abcd"))
    for replicas in (2, 3, 4):
        simulation.wait(1)
        simulation.scale("demo-thinker", replicas)
        simulation.settle()
    simulation.sick = lambda pod: ended(1) if pod.node == "b" and pod.stage else None
    simulation.start()
    simulation.scale("demo-thinker", 3)
    first = simulation.step()
    simulation.objects[0] = node("a", {GPU: 1}, unschedulable=True)
    simulation.scale("demo-thinker", 2)
    second = simulation.step()
    simulation.scale("demo-thinker", 1)
    assert [first, second, simulation.step()] == [["-thinker@b"], ["-thinker@a"], ["-thinker@d"]]
