"""The spec that last served: how it heals beside an edit, and when it comes back."""

import pytest

from omnistage_operator import kube, names, observed
from omnistage_operator.settings import Settings
from tests.support.objects import GPU, cells, ended, node, pipeline
from tests.support.operator.world import REPLACE, World, serving, settled

pytestmark = pytest.mark.processes

INVALID = {"stageOverrides": {"0": {"devices": "0,1"}}}
SIZING = {"stageOverrides": {"1": {"max_num_seqs": 4}}}
runtimes = pytest.mark.parametrize("manifest", [pipeline(on=["cuda"]), cells()], ids=["native", "cells"])
changes = pytest.mark.parametrize("change", [SIZING, {"model": "other"}], ids=["sizing", "revision"])


def builds(world):
    return {(pod.revision, pod.sizing) for pod in world.seen.pods if pod.live}


def spoil(world, status=None):
    """Pods of any other spec never turn ready."""
    good = builds(world)
    world.sick = lambda p: (
        status or ended(66, "No such model") if p.stage and (p.revision, p.sizing) not in good else None
    )
    return good


def test_an_invalid_edit_changes_nothing_and_the_last_good_spec_heals():
    world = serving(3)
    good = builds(world)
    world.edit(**INVALID, model="other")
    assert (world.settle(), world.reason("Accepted"), world.reason("Ready")) == ([], "InvalidSpec", "Serving")
    world.delete(world.seen.pods[1].body)
    assert (world.settle(), builds(world)) == (["+voice@a"], good)
    world.scale("demo-voice", 2)
    assert (world.settle(), world.reason("Degraded")) == (["+voice@a"], "InvalidSpec")


@changes
def test_an_invalid_edit_leaves_a_change_that_is_under_way_as_it_is(change):
    world = serving(4)
    spoil(world)
    world.edit(**change)
    world.settle()
    world.edit(**INVALID)
    assert world.settle() + world.wait(86400) == []


@changes
@runtimes
def test_after_replace_the_last_good_spec_is_back_by_the_deadline_though_the_spec_is_invalid(
    manifest, change
):
    world = settled(manifest, node("a", {GPU: 2}))
    world.edit(rollout=REPLACE | {"deadlineSeconds": 100})
    world.settle()
    good = spoil(world)
    world.edit(**change)
    world.settle()
    world.edit(**INVALID)
    assert (world.settle() + world.wait(99), world.findings["Ready"].is_true) == ([], False)
    world.wait(1)
    world.settle()
    assert (builds(world), world.reason("Ready"), world.reason("Degraded")) == (
        good,
        "Serving",
        "InvalidSpec",
    )
    assert len(world.seen.of_kind("Deployment")) == 1


def test_a_change_that_came_up_under_an_invalid_spec_serves_until_it_loses_a_pod():
    world = serving(2, rollout=REPLACE)
    good = builds(world)
    world.edit(model="other")
    world.step()
    world.edit(**INVALID)
    world.settle()
    assert (world.wait(86400), world.reason("Ready"), builds(world) & good) == ([], "Serving", set())
    world.delete(world.seen.pods[0].body)
    world.settle()
    assert (world.reason("Ready"), builds(world)) == ("Serving", good)


@pytest.mark.parametrize("entry", [{"num_replicas": 3}, {}], ids=["declared", "autoscaled"])
def test_an_edit_that_takes_over_a_scaled_count_costs_the_serving_revision_no_replica(entry):
    world = serving(8)
    world.scale("demo-voice", 3)
    world.settle()
    old, stages = world.uids, [] if entry else [{"name": "voice", "autoscaling": {"maxReplicas": 4}}]
    spoil(world)
    world.edit(model="other", stageOverrides={"1": entry}, stages=stages)
    world.settle()
    assert old < world.uids


@changes
@runtimes
@pytest.mark.parametrize("devices", [4, 2], ids=["beside", "replacing"])
def test_a_change_that_misses_its_deadline_is_rolled_back_once_until_a_restart(manifest, change, devices):
    world = settled(manifest, node("a", {GPU: devices}))
    old, good = world.uids, spoil(world)
    world.edit(**change, rollout=REPLACE | {"deadlineSeconds": 100})
    world.settle()
    assert (world.wait(99), world.reason("Progressing")) == ([], "RollingOut")
    world.wait(1)
    world.settle()
    holds, reason, message = world.findings["Progressing"]
    assert (holds, reason, world.reason("Ready"), builds(world)) == (False, "RolledBack", "Serving", good)
    assert "was not ready within 100 s" in message
    assert "No such model" in message
    assert ("RolledBack", message) in [(why, text.splitlines()[0]) for why, text in world.server.events]
    assert (world.uids == old) == (devices == 4)

    assert world.wait(86400) + world.settle() == []
    world.sick = lambda pod: None
    world.restart()
    world.settle()
    assert (world.reason("Progressing"), world.status.rollout) == ("Complete", None)
    assert not builds(world) & good


def test_the_default_deadline_follows_the_start_up_timeout_and_an_edit_tries_again():
    world = serving(4, startupTimeoutSeconds=1000)
    spoil(world)
    world.edit(model="other")
    world.settle()
    world.wait(1599)
    assert world.reason("Progressing") == "RollingOut"
    world.wait(1)
    assert world.settle() == ["-gateway", "-thinker@a", "-voice@a"]
    world.edit(gateway={"replicas": 2})
    assert world.step() == ["+thinker@a", "+voice@a", "+gateway"]


def test_time_spent_waiting_for_room_or_for_a_draining_pod_does_not_count():
    world = serving(3, sizing={1: {"num_replicas": 2}}, rollout={"deadlineSeconds": 10})
    world.edit(**SIZING)
    assert world.step() + world.step() + world.wait(20) == ["+voice@a", "-voice@a"]
    for _ in range(2):
        world.finish_deleting()
        world.step()
        world.wait(9)
        assert world.reason("Progressing") == "RollingOut"
        world.start()
        world.step()
    world.settle()
    assert world.reason("Progressing") == "Complete"


def test_a_cell_that_is_replaced_again_and_again_still_misses_its_deadline():
    world = settled(cells(rollout={"deadlineSeconds": 100}), node("a", {GPU: 4}))
    spoil(world, ended(1, "boom", finishedAt="2030-01-01T00:00:00Z"))
    world.edit(model="other")
    history = []
    for _ in range(15):
        history += world.wait(10)
        world.start()
        world.finish_deleting()
    assert (history.count("+code2wav@a") > 2, world.reason("Degraded")) == (True, "RolledBack")


def test_a_gateway_that_never_turns_ready_is_rolled_back_too():
    def flags():
        return world.seen.of_kind("Deployment")[0]["spec"]["template"]["spec"]["containers"][0]["args"]

    world = serving(2, rollout={"deadlineSeconds": 10})
    world.sick = lambda pod: not pod.stage and "--playground" in flags()
    world.edit(gateway={"playground": True})
    assert world.settle() + world.wait(10) + world.settle() == []
    assert world.findings["Degraded"].message.startswith("The gateway was not ready within 10 s.")
    assert "--playground" not in flags()


def test_pods_that_nodes_refuse_after_the_old_made_way_are_rolled_back_at_once():
    world = serving(2, rollout=REPLACE)
    good = spoil(world, {"phase": "Failed", "reason": "UnexpectedAdmissionError"})
    world.edit(model="other")
    world.settle()
    assert (world.reason("Degraded"), world.reason("Ready"), builds(world)) == ("RolledBack", "Serving", good)


@changes
@pytest.mark.parametrize("hindrance", ["starts", "does not fit", "is refused"])
def test_the_old_spec_replaces_its_pods_while_the_new_one(change, hindrance):
    world = serving(4)
    good, voice = spoil(world), world.seen.pods[1]
    if hindrance == "is refused":
        world.server.refusal = lambda body: (
            body["kind"] == "Pod" and world.sick(observed.ObservedPod(body)) and "No."
        )
    world.edit(**change)
    if hindrance == "does not fit":
        world.edit(stageOverrides={"1": {"tensor_parallel_size": 8}})
    world.settle()
    world.delete(voice.body)
    world.settle()
    assert (world.reason("Ready"), good <= builds(world)) == ("Serving", True)


def record(world):
    return world.seen.find("ConfigMap", names.child("demo", "served"))


@pytest.mark.parametrize(("old", "new"), [('"format":1', '"format":2'), ('"revision":"', '"revision":"0')])
def test_a_record_that_was_changed_is_reported_and_stops_nothing(old, new):
    world = serving(2)
    world.settings = Settings.model_validate({"images": {"omnistage": "upgraded"}})
    record(world)["data"]["served.json"] = record(world)["data"]["served.json"].replace(old, new)
    assert world.step() == []
    assert "was edited, or written by a newer release" in world.status.warnings[0]
    assert (world.settle(), "newer release" in repr(world.status.warnings)) == ([], False)


def test_a_record_that_cannot_be_written_is_reported_and_the_old_revision_stays():
    world = serving(4)
    old = world.uids
    world.server.refusal = lambda body: kube.name_of(body) == "demo-served" and "Too long."
    world.edit(model="other")
    world.settle()
    assert (world.reason("Ready"), world.reason("Degraded"), old < world.uids) == (
        "Serving",
        "CreateRefused",
        True,
    )


def test_a_pipeline_that_is_made_again_does_not_go_by_the_record_of_its_namesake():
    manifest = pipeline(on=["cuda"])
    world = World(manifest | {"metadata": manifest["metadata"] | {"uid": "again"}}, node("a", {GPU: 2}))
    world.children.append(record(serving(2)))
    world.step()
    assert (world.served, world.reason("Progressing"), world.status.rollout) == (None, "Starting", None)
