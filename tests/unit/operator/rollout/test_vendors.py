"""A pipeline keeps its vendor unless its manifest lists another, and `plan` shows where its pods will go."""

import pytest

from omnistage_api import loader
from omnistage_operator.dry_run import preview
from tests.support.objects import GPU, NPU, cells, ended, node, pipeline
from tests.support.operator.world import REPLACE, SETTINGS, plan, room, settled

pytestmark = pytest.mark.processes

runtimes = pytest.mark.parametrize("manifest", [pipeline(), cells()], ids=["native", "cells"])
CHANGES = {"sizing": {"timeouts": {"drainSeconds": 5}}, "revision": {"model": "other"}, "restart": None}
changes = pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
BOTH = [{"platform": "cuda"}, {"platform": "npu"}]


def apply(world, change):
    return world.edit(**change) if change else world.restart()


def nodes(world):
    return {pod.node for pod in world.seen.pods if pod.live}


def places(pods):
    return sorted((pod.stage, pod.node, pod.platform) for pod in pods)


def planned(world):
    """What `plan` says of the manifest as it is now, against the cluster."""
    counted = room(*world.objects, *(pod.body for pod in world.seen.pods))
    manifests = [loader.parse(world.manifest)]
    (result,) = preview.for_pipelines(manifests, SETTINGS, counted, [*world.children, world.body])
    return result


def on_the_second_choice(manifest, devices=4):
    """It began on NPUs, and GPUs have come since."""
    world = settled(manifest, node("npu", {NPU: devices}))
    world.objects.append(node("gpu", {GPU: 8}))
    return world


@runtimes
@changes
def test_a_change_waits_for_its_own_vendor_though_another_is_idle(manifest, change):
    world = settled(manifest, node("gpu", {GPU: 2}), node("npu", {NPU: 2}))
    apply(world, change)
    shown = planned(world)
    assert (shown.rollout.effect, {pod.node for pod in shown.pods}) == ("Wait", {"gpu"})
    assert (world.settle(), world.reason("Progressing")) == ([], "WaitingForRoom")
    world.edit(rollout=REPLACE)
    assert "@npu" not in " ".join(world.step() + world.step() + world.settle())
    assert (nodes(world), world.reason("Progressing")) == ({"gpu"}, "Complete")


@runtimes
@changes
def test_a_change_does_not_move_to_the_default_first_choice(manifest, change):
    world = on_the_second_choice(manifest)
    old = world.uids
    apply(world, change)
    world.settle()
    assert (nodes(world), world.uids & old) == ({"npu"}, set())


@runtimes
def test_a_listed_vendor_is_used_and_plan_says_so(manifest):
    world = settled(manifest, node("gpu", {GPU: 2}), node("npu", {NPU: 2}))
    world.edit(model="other", placement=manifest["spec"]["placement"] | {"accelerators": BOTH})
    shown = planned(world)
    world.settle()
    assert (nodes(world), shown.rollout.effect) == ({"npu"}, "Surge")
    assert places(shown.pods) == places(world.seen.pods)


def test_a_change_that_fits_only_on_another_vendor_says_how_to_allow_it():
    world = settled(pipeline(), node("gpu", {GPU: 2}), node("npu", {NPU: 8}))
    world.edit(stageOverrides={"1": {"tensor_parallel_size": 4}})
    assert not planned(world).placed
    assert (world.settle(), world.reason("Degraded")) == ([], "NoRoom")
    assert "voice stays on cuda" in world.findings["Degraded"].message


@changes
def test_a_rollback_takes_back_its_own_devices(change):
    pairs = {0: {"num_replicas": 2}, 1: {"num_replicas": 2}}
    manifest = pipeline(sizing=pairs, rollout=REPLACE | {"deadlineSeconds": 10})
    world = settled(manifest, node("gpu", {GPU: 4}), node("npu", {NPU: 4}))
    good = {(pod.revision, pod.sizing) for pod in world.seen.pods}
    world.sick = lambda pod: ended(66) if pod.stage and (pod.revision, pod.sizing) not in good else None
    apply(world, change)
    history = world.settle() + world.wait(10) + world.settle()
    assert (world.reason("Progressing"), len(world.uids)) == ("RolledBack", 4)
    assert [action for action in history if action.endswith("@npu")] == []


@runtimes
def test_a_drain_prefers_the_vendor_in_use(manifest):
    world = on_the_second_choice(manifest)
    world.objects[0] = node("npu", {NPU: 4}, unschedulable=True)
    world.objects.append(node("spare", {NPU: 4}))
    world.settle()
    assert nodes(world) == {"spare"}


def test_a_sleeping_stage_wakes_on_its_vendor_and_a_suspended_pipeline_resumes_there():
    sleepy = [{"name": "voice", "autoscaling": {"minReplicas": 0, "maxReplicas": 1}}]
    world = on_the_second_choice(pipeline(stages=sleepy))
    world.scale("demo-voice", 0)
    world.settle()
    assert [pod.node for pod in planned(world).pods] == ["npu", "npu"]
    world.scale("demo-voice", 1)
    assert world.settle() == ["+voice@npu"]
    for suspend in (True, False):
        world.edit(suspend=suspend)
        world.settle()
    assert nodes(world) == {"npu"}


@runtimes
def test_another_vendor_is_better_than_an_outage(manifest):
    world = on_the_second_choice(manifest)
    world.objects[0] = node("npu", {NPU: 4}, ready=False)
    world.settle()
    assert (nodes(world), world.reason("Ready")) == ({"gpu"}, "Serving")


def test_a_change_asks_an_autoscaler_for_the_vendor_in_use():
    world = on_the_second_choice(pipeline(placement={"whenFull": "Provision"}), devices=2)
    world.edit(model="other")
    world.step()
    assert [pod.platform for pod in world.seen.pods if not pod.node] == ["npu", "npu"]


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
    world = settled(pipeline(on=["cuda"]), node("small", {GPU: 2}), node("large", {GPU: 8}))
    world.edit(**change)
    shown = planned(world)
    world.settle()
    assert (shown.rollout.effect, places(shown.pods)) == (effect, places(world.seen.pods))


@pytest.mark.parametrize("accelerators", [[], BOTH], ids=["unlisted", "listed"])
def test_on_a_fallback_vendor_the_forecast_is_that_a_new_revision_would_wait(accelerators):
    manifest = cells(placement={"accelerators": accelerators})
    assert plan(manifest, node("npu", {NPU: 2})).rollout.effect == "Wait"
    world = settled(manifest, node("npu", {NPU: 2}))
    world.restart()
    assert (world.settle(), world.reason("Progressing")) == ([], "WaitingForRoom")


@pytest.mark.parametrize("devices", [2, 4])
def test_plan_speaks_of_no_old_pods_for_a_pipeline_that_does_not_exist(devices):
    message = plan(pipeline(), node("a", {GPU: devices})).rollout.message
    assert "new revision would" in message
    assert "old pods" not in message
