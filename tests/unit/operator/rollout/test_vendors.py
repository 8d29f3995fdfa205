"""A pipeline keeps its vendor unless its manifest lists another, and `plan` shows where its pods will go."""

import pytest

from omnistage_api import loader
from omnistage_operator.dry_run import preview
from tests.support.objects import GPU, NPU, cells, ended, node, pipeline
from tests.support.operator.simulated_cluster import REPLACE, SETTINGS, inventory_of, plan, settled

pytestmark = pytest.mark.processes

runtimes = pytest.mark.parametrize("manifest", [pipeline(), cells()], ids=["native", "cells"])
CHANGES = {"sizing": {"timeouts": {"drainSeconds": 5}}, "revision": {"model": "other"}, "restart": None}
changes = pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
BOTH = [{"platform": "cuda"}, {"platform": "npu"}]


def apply(simulation, change):
    return simulation.edit(**change) if change else simulation.restart()


def nodes(simulation):
    return {pod.node for pod in simulation.observed.pods if pod.live}


def places(pods):
    return sorted((pod.stage, pod.node, pod.platform) for pod in pods)


def planned(simulation):
    """What `plan` says of the manifest as it is now, against the cluster."""
    counted = inventory_of(*simulation.objects, *(pod.body for pod in simulation.observed.pods))
    manifests = [loader.parse(simulation.manifest)]
    (result,) = preview.for_pipelines(manifests, SETTINGS, counted, [*simulation.children, simulation.body])
    return result


def on_the_second_choice(manifest, devices=4):
    """It began on NPUs, and GPUs have come since."""
    simulation = settled(manifest, node("npu", {NPU: devices}))
    simulation.objects.append(node("gpu", {GPU: 8}))
    return simulation


@runtimes
@changes
def test_a_change_waits_for_its_own_vendor_though_another_is_idle(manifest, change):
    simulation = settled(manifest, node("gpu", {GPU: 2}), node("npu", {NPU: 2}))
    apply(simulation, change)
    shown = planned(simulation)
    assert (shown.rollout.effect, {pod.node for pod in shown.pods}) == ("Wait", {"gpu"})
    assert (simulation.settle(), simulation.reason("Progressing")) == ([], "WaitingForRoom")
    simulation.edit(rollout=REPLACE)
    assert "@npu" not in " ".join(simulation.step() + simulation.step() + simulation.settle())
    assert (nodes(simulation), simulation.reason("Progressing")) == ({"gpu"}, "Complete")


@runtimes
@changes
def test_a_change_does_not_move_to_the_default_first_choice(manifest, change):
    simulation = on_the_second_choice(manifest)
    old = simulation.uids
    apply(simulation, change)
    simulation.settle()
    assert (nodes(simulation), simulation.uids & old) == ({"npu"}, set())


@runtimes
def test_a_listed_vendor_is_used_and_plan_says_so(manifest):
    simulation = settled(manifest, node("gpu", {GPU: 2}), node("npu", {NPU: 2}))
    simulation.edit(model="other", placement=manifest["spec"]["placement"] | {"accelerators": BOTH})
    shown = planned(simulation)
    simulation.settle()
    assert (nodes(simulation), shown.rollout.effect) == ({"npu"}, "Surge")
    assert places(shown.pods) == places(simulation.observed.pods)


def test_a_change_that_fits_only_on_another_vendor_says_how_to_allow_it():
    simulation = settled(pipeline(), node("gpu", {GPU: 2}), node("npu", {NPU: 8}))
    simulation.edit(stageOverrides={"1": {"tensor_parallel_size": 4}})
    assert not planned(simulation).placed
    assert (simulation.settle(), simulation.reason("Degraded")) == ([], "NoRoom")
    assert "voice stays on cuda" in simulation.conditions["Degraded"].message


@changes
def test_a_rollback_takes_back_its_own_devices(change):
    pairs = {0: {"num_replicas": 2}, 1: {"num_replicas": 2}}
    manifest = pipeline(sizing=pairs, rollout=REPLACE | {"deadlineSeconds": 10})
    simulation = settled(manifest, node("gpu", {GPU: 4}), node("npu", {NPU: 4}))
    good = {(pod.revision, pod.sizing) for pod in simulation.observed.pods}
    simulation.sick = lambda pod: ended(66) if pod.stage and (pod.revision, pod.sizing) not in good else None
    apply(simulation, change)
    history = simulation.settle() + simulation.wait(10) + simulation.settle()
    assert (simulation.reason("Progressing"), len(simulation.uids)) == ("RolledBack", 4)
    assert [action for action in history if action.endswith("@npu")] == []


@runtimes
def test_a_drain_prefers_the_vendor_in_use(manifest):
    simulation = on_the_second_choice(manifest)
    simulation.objects[0] = node("npu", {NPU: 4}, unschedulable=True)
    simulation.objects.append(node("spare", {NPU: 4}))
    simulation.settle()
    assert nodes(simulation) == {"spare"}


def test_a_sleeping_stage_wakes_on_its_vendor_and_a_suspended_pipeline_resumes_there():
    sleepy = [{"name": "voice", "autoscaling": {"minReplicas": 0, "maxReplicas": 1}}]
    simulation = on_the_second_choice(pipeline(stages=sleepy))
    simulation.scale("demo-voice", 0)
    simulation.settle()
    assert [pod.node for pod in planned(simulation).pods] == ["npu", "npu"]
    simulation.scale("demo-voice", 1)
    assert simulation.settle() == ["+voice@npu"]
    for suspend in (True, False):
        simulation.edit(suspend=suspend)
        simulation.settle()
    assert nodes(simulation) == {"npu"}


@runtimes
def test_another_vendor_is_better_than_an_outage(manifest):
    simulation = on_the_second_choice(manifest)
    simulation.objects[0] = node("npu", {NPU: 4}, ready=False)
    simulation.settle()
    assert (nodes(simulation), simulation.reason("Ready")) == ({"gpu"}, "Serving")


def test_a_change_asks_an_autoscaler_for_the_vendor_in_use():
    simulation = on_the_second_choice(pipeline(placement={"whenFull": "Provision"}), devices=2)
    simulation.edit(model="other")
    simulation.step()
    assert [pod.platform for pod in simulation.observed.pods if not pod.node] == ["npu", "npu"]


@pytest.mark.parametrize(
    ("change", "effect"),
    [
        ({}, "None"),
        ({"stageOverrides": {"1": {"max_num_seqs": 4}}}, "Surge"),
        ({"model": "other"}, "Surge"),
        ({"stageOverrides": {"1": {"num_replicas": 3}}}, "None"),
    ],
)
def test_plan_shows_the_nodes_that_the_rollout_ends_on(change, effect):
    simulation = settled(pipeline(on=["cuda"]), node("small", {GPU: 2}), node("large", {GPU: 8}))
    simulation.edit(**change)
    shown = planned(simulation)
    simulation.settle()
    assert (shown.rollout.effect, places(shown.pods)) == (effect, places(simulation.observed.pods))


@pytest.mark.parametrize("accelerators", [[], BOTH], ids=["unlisted", "listed"])
def test_on_a_fallback_vendor_the_forecast_is_that_a_new_revision_would_wait(accelerators):
    manifest = cells(placement={"accelerators": accelerators})
    assert plan(manifest, node("npu", {NPU: 2})).rollout.effect == "Wait"
    simulation = settled(manifest, node("npu", {NPU: 2}))
    simulation.restart()
    assert (simulation.settle(), simulation.reason("Progressing")) == ([], "WaitingForRoom")


@pytest.mark.parametrize("devices", [2, 4])
def test_plan_speaks_of_no_old_pods_for_a_pipeline_that_does_not_exist(devices):
    message = plan(pipeline(), node("a", {GPU: devices})).rollout.message
    assert "new revision would" in message
    assert "old pods" not in message
