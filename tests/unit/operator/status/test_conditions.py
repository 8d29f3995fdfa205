"""What the conditions say about changes, crashes and sleep, on virtual time."""

import pytest

from omnistage_api import wiring
from tests.support.objects import GPU, cells, ended, node, pipeline
from tests.support.operator.simulated_cluster import Simulation, serving, settled

SLEEPY = {"minReplicas": 0, "maxReplicas": 4}
runtimes = pytest.mark.parametrize("manifest", [pipeline(on=["cuda"]), cells()], ids=["native", "cells"])


def up_to_date(simulation):
    return simulation.conditions["UpToDate"][:2]


def crash_new_pods(simulation, message):
    status = ended(1, message, finishedAt="2030-01-01T00:00:00Z")
    simulation.sick = lambda pod: status if pod.stage and pod.revision != simulation.served else None


@runtimes
@pytest.mark.parametrize(
    "change",
    [
        Simulation.restart,
        lambda simulation: simulation.edit(model="other"),
        lambda simulation: simulation.edit(stageOverrides={"1": {"max_num_seqs": 4}}),
        lambda simulation: simulation.edit(gateway={"replicas": 2}),
    ],
    ids=["restart", "revision", "sizing", "gateway"],
)
def test_a_change_is_up_to_date_only_once_no_old_pod_gets_requests(manifest, change):
    simulation = settled(manifest, node("a", {GPU: 4}))
    assert up_to_date(simulation) == (True, "Complete")
    change(simulation)
    simulation.step()
    assert (up_to_date(simulation), simulation.reason("Ready")) == ((False, "RollingOut"), "Serving")
    for _ in range(10):
        simulation.start()
        simulation.step()
        if simulation.conditions["UpToDate"].is_true:
            break
        assert simulation.reason("UpToDate") == "RollingOut"
    assert up_to_date(simulation) == (True, "Complete")
    gateways = {pod.uid for pod in simulation.observed.gateway_pods if pod.ready}
    simulation.settle()
    assert gateways == {pod.uid for pod in simulation.observed.gateway_pods}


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
    simulation = serving(2)
    simulation.edit(**edit)
    simulation.step()
    assert (up_to_date(simulation), simulation.reason("Ready")) == ((False, reason), "Serving")


def test_a_pipeline_that_does_not_serve_is_not_up_to_date():
    simulation = Simulation(pipeline(pipeline="no_such"))
    simulation.settle()
    assert up_to_date(simulation) == (False, "InvalidSpec")
    simulation = serving(2)
    simulation.scale("demo-voice", 0)
    simulation.settle()
    assert up_to_date(simulation) == (False, "ScaledToZero")
    simulation.edit(suspend=True)
    simulation.settle()
    assert up_to_date(simulation) == (False, "Suspended")


@pytest.mark.parametrize("replicas", [0, 4])
def test_autoscaling_leaves_a_pipeline_up_to_date(replicas):
    simulation = serving(2, stages=[{"name": "voice", "autoscaling": SLEEPY}])
    simulation.scale("demo-voice", replicas)
    simulation.settle()
    assert up_to_date(simulation) == (True, "Complete")


@runtimes
@pytest.mark.parametrize("message", ["KeyError: 'x'", f"KeyError: 'x'{wiring.LOG_MARK}a line"])
def test_a_rollback_quotes_the_deleted_pod_and_does_not_point_at_its_logs(manifest, message):
    simulation = settled(manifest, node("a", {GPU: 4}))
    crash_new_pods(simulation, message)
    simulation.edit(model="other", rollout={"deadlineSeconds": 100})
    for _ in range(10):
        if simulation.reason("Degraded") == "RolledBack":
            break
        simulation.server.events.clear()
        simulation.start()
        simulation.finish_deleting()
        simulation.wait(30)
    assert "kubectl logs" not in repr([simulation.server.status, simulation.server.events])
    simulation.settle()
    assert up_to_date(simulation) == (False, "RolledBack")
    assert "KeyError: 'x'" in simulation.conditions["UpToDate"].message


@runtimes
def test_a_restart_after_a_crash_is_no_rollout(manifest):
    simulation = settled(manifest, node("a", {GPU: 4}))
    simulation.observed.pods[0].body["status"] = ended(1, "boom", finishedAt="2030-01-01T00:00:00Z")
    for _ in range(3):
        simulation.step()
        assert simulation.conditions["Progressing"][:2] == (True, "Recovering")
        assert up_to_date(simulation) == (False, "PodFailed")
        assert simulation.conditions["Degraded"].message.count("boom") == 1


def test_scaling_is_no_rollout():
    simulation = serving(3)
    for replicas, reason in ((2, "Starting"), (1, "Terminating")):
        simulation.scale("demo-voice", replicas)
        for _ in range(2):
            simulation.step()
            assert simulation.conditions["Progressing"][:2] == (True, reason)
        simulation.settle()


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
    simulation = serving(3, count=3, stages=[{"name": name, "autoscaling": SLEEPY} for name in stages])
    for name in stages:
        simulation.scale(f"demo-{name}", 0)
    simulation.settle()
    assert simulation.conditions["Ready"].message == f"The gateway is ready. {sentence}"


@pytest.mark.parametrize("more", [{}, {"model": "other"}], ids=["alone", "with a new revision"])
def test_an_edit_that_removes_the_api_keys_is_up_to_date_only_once_the_gateway_has_none(more):
    simulation = serving(4, gateway={"apiKeySecret": {"name": "api-keys", "key": "keys"}})
    simulation.edit(gateway={}, **more)
    for _ in range(10):
        simulation.step()
        if simulation.conditions["UpToDate"].is_true:
            break
        simulation.start()
        simulation.finish_deleting()
    assert up_to_date(simulation) == (True, "Complete")
    assert "api-keys" not in repr(simulation.observed.of_kind("Deployment", simulation.served))
