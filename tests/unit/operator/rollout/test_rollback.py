"""The last known good spec: its repair during an edit, the progress deadline, and rollbacks."""

import pytest

from omnistage_operator import kube, names, observed
from omnistage_operator.settings import Settings
from tests.support.objects import GPU, cells, ended, node, pipeline
from tests.support.operator.simulated_cluster import REPLACE, Simulation, serving, settled

pytestmark = pytest.mark.processes

INVALID = {"stageOverrides": {"0": {"devices": "0,1"}}}
SIZING = {"stageOverrides": {"1": {"max_num_seqs": 4}}}
runtimes = pytest.mark.parametrize("manifest", [pipeline(on=["cuda"]), cells()], ids=["native", "cells"])
changes = pytest.mark.parametrize("change", [SIZING, {"model": "other"}], ids=["sizing", "revision"])


def builds(simulation):
    return {(pod.revision, pod.sizing) for pod in simulation.observed.pods if pod.live}


def break_new_pods(simulation, status=None):
    """Pods of any other spec never become ready."""
    good = builds(simulation)
    simulation.sick = lambda p: (
        status or ended(66, "No such model") if p.stage and (p.revision, p.sizing) not in good else None
    )
    return good


def test_an_invalid_edit_changes_nothing_and_the_last_known_good_spec_is_repaired():
    simulation = serving(3)
    good = builds(simulation)
    simulation.edit(**INVALID, model="other")
    assert (simulation.settle(), simulation.reason("Accepted"), simulation.reason("Ready")) == (
        [],
        "InvalidSpec",
        "Serving",
    )
    simulation.delete(simulation.observed.pods[1].body)
    assert (simulation.settle(), builds(simulation)) == (["+voice@a"], good)
    simulation.scale("demo-voice", 2)
    assert (simulation.settle(), simulation.reason("Degraded")) == (["+voice@a"], "InvalidSpec")


@changes
def test_an_invalid_edit_leaves_a_change_that_is_under_way_as_it_is(change):
    simulation = serving(4)
    break_new_pods(simulation)
    simulation.edit(**change)
    simulation.settle()
    simulation.edit(**INVALID)
    assert simulation.settle() + simulation.wait(86400) == []


@changes
@runtimes
def test_after_replace_the_last_known_good_spec_is_back_by_the_deadline_though_the_spec_is_invalid(
    manifest, change
):
    simulation = settled(manifest, node("a", {GPU: 2}))
    simulation.edit(rollout=REPLACE | {"deadlineSeconds": 100})
    simulation.settle()
    good = break_new_pods(simulation)
    simulation.edit(**change)
    simulation.settle()
    simulation.edit(**INVALID)
    assert (simulation.settle() + simulation.wait(99), simulation.conditions["Ready"].is_true) == ([], False)
    simulation.wait(1)
    simulation.settle()
    assert (builds(simulation), simulation.reason("Ready"), simulation.reason("Degraded")) == (
        good,
        "Serving",
        "InvalidSpec",
    )
    assert len(simulation.observed.of_kind("Deployment")) == 1


def test_a_change_that_came_up_under_an_invalid_spec_serves_until_it_loses_a_pod():
    simulation = serving(2, rollout=REPLACE)
    good = builds(simulation)
    simulation.edit(model="other")
    simulation.step()
    simulation.edit(**INVALID)
    simulation.settle()
    assert (simulation.wait(86400), simulation.reason("Ready"), builds(simulation) & good) == (
        [],
        "Serving",
        set(),
    )
    simulation.delete(simulation.observed.pods[0].body)
    simulation.settle()
    assert (simulation.reason("Ready"), builds(simulation)) == ("Serving", good)


@pytest.mark.parametrize("entry", [{"num_replicas": 3}, {}], ids=["declared", "autoscaled"])
def test_an_edit_that_takes_over_a_scaled_count_costs_the_serving_revision_no_replica(entry):
    simulation = serving(8)
    simulation.scale("demo-voice", 3)
    simulation.settle()
    old, stages = simulation.uids, [] if entry else [{"name": "voice", "autoscaling": {"maxReplicas": 4}}]
    break_new_pods(simulation)
    simulation.edit(model="other", stageOverrides={"1": entry}, stages=stages)
    simulation.settle()
    assert old < simulation.uids


@changes
@runtimes
@pytest.mark.parametrize("devices", [4, 2], ids=["beside", "replacing"])
def test_a_change_that_misses_its_deadline_is_rolled_back_once_until_a_restart(manifest, change, devices):
    simulation = settled(manifest, node("a", {GPU: devices}))
    old, good = simulation.uids, break_new_pods(simulation)
    simulation.edit(**change, rollout=REPLACE | {"deadlineSeconds": 100})
    simulation.settle()
    assert (simulation.wait(99), simulation.reason("Progressing")) == ([], "RollingOut")
    simulation.wait(1)
    simulation.settle()
    holds, reason, message = simulation.conditions["Progressing"]
    assert (holds, reason, simulation.reason("Ready"), builds(simulation)) == (
        False,
        "RolledBack",
        "Serving",
        good,
    )
    assert "was not ready within 100 s" in message
    assert "No such model" in message
    assert ("RolledBack", message) in [(why, text.splitlines()[0]) for why, text in simulation.server.events]
    assert (simulation.uids == old) == (devices == 4)

    assert simulation.wait(86400) + simulation.settle() == []
    simulation.sick = lambda pod: None
    simulation.restart()
    simulation.settle()
    assert (simulation.reason("Progressing"), simulation.status.rollout) == ("Complete", None)
    assert not builds(simulation) & good


def test_the_default_deadline_follows_the_start_up_timeout_and_an_edit_tries_again():
    simulation = serving(4, startupTimeoutSeconds=1000)
    break_new_pods(simulation)
    simulation.edit(model="other")
    simulation.settle()
    simulation.wait(1599)
    assert simulation.reason("Progressing") == "RollingOut"
    simulation.wait(1)
    assert simulation.settle() == ["-gateway", "-thinker@a", "-voice@a"]
    simulation.edit(gateway={"replicas": 2})
    assert simulation.step() == ["+thinker@a", "+voice@a", "+gateway"]


def test_time_spent_waiting_for_capacity_or_for_a_draining_pod_does_not_count():
    simulation = serving(3, sizing={1: {"num_replicas": 2}}, rollout={"deadlineSeconds": 10})
    simulation.edit(**SIZING)
    assert simulation.step() + simulation.step() + simulation.wait(20) == ["+voice@a", "-voice@a"]
    for _ in range(2):
        simulation.finish_deleting()
        simulation.step()
        simulation.wait(9)
        assert simulation.reason("Progressing") == "RollingOut"
        simulation.start()
        simulation.step()
    simulation.settle()
    assert simulation.reason("Progressing") == "Complete"


def test_a_cell_that_is_replaced_again_and_again_still_misses_its_deadline():
    simulation = settled(cells(rollout={"deadlineSeconds": 100}), node("a", {GPU: 4}))
    break_new_pods(simulation, ended(1, "boom", finishedAt="2030-01-01T00:00:00Z"))
    simulation.edit(model="other")
    history = []
    for _ in range(15):
        history += simulation.wait(10)
        simulation.start()
        simulation.finish_deleting()
    assert (history.count("+code2wav@a") > 2, simulation.reason("Degraded")) == (True, "RolledBack")


def test_a_gateway_that_never_becomes_ready_is_rolled_back_too():
    def flags():
        return simulation.observed.of_kind("Deployment")[0]["spec"]["template"]["spec"]["containers"][0][
            "args"
        ]

    simulation = serving(2, rollout={"deadlineSeconds": 10})
    simulation.sick = lambda pod: not pod.stage and "--playground" in flags()
    simulation.edit(gateway={"playground": True})
    assert simulation.settle() + simulation.wait(10) + simulation.settle() == []
    assert simulation.conditions["Degraded"].message.startswith("The gateway was not ready within 10 s.")
    assert "--playground" not in flags()


def test_pods_that_nodes_reject_after_the_old_were_deleted_are_rolled_back_at_once():
    simulation = serving(2, rollout=REPLACE)
    good = break_new_pods(simulation, {"phase": "Failed", "reason": "UnexpectedAdmissionError"})
    simulation.edit(model="other")
    simulation.settle()
    assert (simulation.reason("Degraded"), simulation.reason("Ready"), builds(simulation)) == (
        "RolledBack",
        "Serving",
        good,
    )


@changes
@pytest.mark.parametrize("hindrance", ["starts", "does not fit", "is refused"])
def test_the_old_spec_replaces_its_pods_while_the_new_one(change, hindrance):
    simulation = serving(4)
    good, voice = break_new_pods(simulation), simulation.observed.pods[1]
    if hindrance == "is refused":
        simulation.server.refusal = lambda body: (
            body["kind"] == "Pod" and simulation.sick(observed.ObservedPod(body)) and "No."
        )
    simulation.edit(**change)
    if hindrance == "does not fit":
        simulation.edit(stageOverrides={"1": {"tensor_parallel_size": 8}})
    simulation.settle()
    simulation.delete(voice.body)
    simulation.settle()
    assert (simulation.reason("Ready"), good <= builds(simulation)) == ("Serving", True)


def last_known_good_config_map(simulation):
    return simulation.observed.find("ConfigMap", names.child("demo", "served"))


@pytest.mark.parametrize(("old", "new"), [('"format":1', '"format":2'), ('"revision":"', '"revision":"0')])
def test_a_stored_spec_that_was_changed_is_reported_and_stops_nothing(old, new):
    simulation = serving(2)
    simulation.settings = Settings.model_validate({"images": {"omnistage": "upgraded"}})
    data = last_known_good_config_map(simulation)["data"]
    data["served.json"] = data["served.json"].replace(old, new)
    assert simulation.step() == []
    assert "was edited, or written by a newer release" in simulation.status.warnings[0]
    assert (simulation.settle(), "newer release" in repr(simulation.status.warnings)) == ([], False)


def test_a_stored_spec_that_cannot_be_written_is_reported_and_the_old_revision_stays():
    simulation = serving(4)
    old = simulation.uids
    simulation.server.refusal = lambda body: kube.name_of(body) == "demo-served" and "Too long."
    simulation.edit(model="other")
    simulation.settle()
    assert (simulation.reason("Ready"), simulation.reason("Degraded"), old < simulation.uids) == (
        "Serving",
        "CreateRefused",
        True,
    )


def test_a_pipeline_that_is_made_again_ignores_the_stored_spec_of_the_deleted_one():
    manifest = pipeline(on=["cuda"])
    simulation = Simulation(
        manifest | {"metadata": manifest["metadata"] | {"uid": "again"}}, node("a", {GPU: 2})
    )
    simulation.children.append(last_known_good_config_map(serving(2)))
    simulation.step()
    assert (simulation.served, simulation.reason("Progressing"), simulation.status.rollout) == (
        None,
        "Starting",
        None,
    )
