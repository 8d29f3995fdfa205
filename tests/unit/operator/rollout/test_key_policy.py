"""API keys are required as soon as they are written, and are removed only by a rollout that completes."""

import contextlib
import copy

import pytest

from omnistage_api.v1alpha1.pipeline import SecretKey
from omnistage_operator import kube, names
from omnistage_operator.controller import reconciler
from omnistage_operator.manifests import api_keys
from tests.support.objects import GPU, cells, ended, node, pipeline
from tests.support.operator.in_memory_client import KilledError
from tests.support.operator.simulated_cluster import Simulation

pytestmark = pytest.mark.processes

INVALID = {"stageOverrides": {"0": {"devices": "0,1"}}}
MANIFESTS = {"native": pipeline(on=["cuda"]), "cells": cells()}


def keys(name):
    return {"apiKeySecret": {"name": name}} if name else {}


def secret_of(pod):
    found = [
        volume["secret"]["secretName"] for volume in pod["spec"]["volumes"] if volume["name"] == "api-keys"
    ]
    return found[0] if found else None


class KeyedSimulation(Simulation):
    """Its gateway pods start only if their Secret exists, and follow their Deployment once they can."""

    def __init__(self, secret=None, devices=4, runtime="native"):
        super().__init__(MANIFESTS[runtime], node("a", {GPU: devices}))
        self.secrets = {None, "old", "new"}
        self.edit(gateway=keys(secret), rollout={"deadlineSeconds": 10})
        self.settle()

    def start(self):
        for deployment in self.observed.of_kind("Deployment"):
            wanted = secret_of(deployment["spec"]["template"])
            for pod in self.server.pods_of(deployment):
                if secret_of(pod) != wanted and wanted in self.secrets:
                    self.delete(pod)
        super().start()
        for pod in self.observed.gateway_pods:
            if secret_of(pod.body) not in self.secrets:
                pod.body["status"] = {"phase": "Pending"}

    def break_new_pods(self):
        """Stage pods of any other revision never become ready."""
        served = self.served
        self.sick = lambda pod: ended(66) if pod.stage and pod.revision != served else None

    def miss_deadline(self):
        self.settle()
        self.wait(10)
        self.settle()

    @property
    def accepted(self):
        """The Secrets of the gateways that run or can be started, with None for one that needs no key."""
        deployments = [body for body in self.observed.of_kind("Deployment") if not kube.is_terminating(body)]
        pods = [pod.body for pod in self.observed.gateway_pods]
        lasting = [pod for pod in pods if pod["metadata"].get("deletionGracePeriodSeconds") != 1]
        return {*map(secret_of, lasting), *(secret_of(body["spec"]["template"]) for body in deployments)}


def invalid(simulation):
    simulation.edit(**INVALID)
    return "InvalidSpec"


def rolled_back(simulation):
    simulation.break_new_pods()
    simulation.edit(model="other")
    return "RolledBack"


def waiting(simulation):
    simulation.objects = [node("a", {GPU: 2})]
    simulation.edit(model="other")
    return "WaitingForRoom"


def invalid_during_a_rollout(simulation):
    rolled_back(simulation)
    simulation.settle()
    assert len(simulation.observed.of_kind("Deployment")) == 2
    return invalid(simulation)


def invalid_with_no_last_good_spec(simulation):
    simulation.delete(simulation.observed.find("ConfigMap", names.child("demo", "served")))
    return invalid(simulation)


obstacles = pytest.mark.parametrize(
    "obstacle", [invalid, rolled_back, waiting, invalid_during_a_rollout, invalid_with_no_last_good_spec]
)


@obstacles
@pytest.mark.parametrize(("before", "runtime"), [(None, "native"), ("old", "native"), (None, "cells")])
def test_new_keys_are_in_force_after_one_reconcile_whatever_stops_the_rest_of_the_edit(
    obstacle, before, runtime
):
    simulation = KeyedSimulation(before, runtime=runtime)
    stages, reason = simulation.uids, obstacle(simulation)
    simulation.edit(gateway=keys("new"))
    simulation.step()
    assert (simulation.accepted, simulation.conditions["Ready"][:2]) == ({"new"}, (False, "KeysPending"))
    simulation.miss_deadline()
    assert (simulation.accepted, simulation.reason("Ready"), simulation.reason("Degraded")) == (
        {"new"},
        "Serving",
        reason,
    )
    assert stages <= simulation.uids


def test_nothing_serves_while_the_secret_is_missing_and_the_pipeline_recovers_once_it_exists():
    simulation = KeyedSimulation()
    simulation.edit(gateway=keys("missing"))
    simulation.miss_deadline()
    assert (simulation.accepted, simulation.conditions["Ready"][:2]) == ({"missing"}, (False, "KeysPending"))
    assert "Secret missing" in simulation.conditions["Ready"].message
    assert simulation.settle() == []
    simulation.secrets.add("missing")
    simulation.settle()
    assert (simulation.reason("Ready"), simulation.reason("Progressing")) == ("Serving", "Complete")


def test_nothing_serves_if_the_api_server_rejects_the_gateway_with_keys():
    simulation = KeyedSimulation()
    simulation.server.refusal = lambda body: body["kind"] == "Deployment" and "Denied by policy."
    simulation.edit(gateway=keys("new"))
    simulation.settle()
    assert (simulation.accepted, simulation.reason("Ready")) == (set(), "KeysPending")
    assert "Denied by policy" in simulation.conditions["Ready"].message


def test_a_retired_gateway_gets_no_time_to_drain_once_keys_are_required():
    simulation = KeyedSimulation()
    simulation.edit(model="other")
    for _ in range(3):
        simulation.step()
        simulation.start()
    assert any(pod.terminating for pod in simulation.observed.gateway_pods)
    simulation.edit(gateway=keys("new"))
    simulation.step()
    assert simulation.accepted == {"new"}


def test_a_pod_template_cannot_take_the_keys_away():
    simulation = KeyedSimulation()
    template = {"spec": {"volumes": [{"name": "api-keys", "secret": {"secretName": "old"}}]}}
    simulation.edit(gateway=keys("new") | {"podTemplate": template})
    simulation.settle()
    assert (simulation.accepted, simulation.reason("Progressing")) == ({"new"}, "Complete")


def test_an_operator_that_is_killed_at_any_write_puts_the_keys_in_force_with_its_next_reconcile():
    start = KeyedSimulation()
    start.edit(gateway=keys("new"), **INVALID)
    for writes in range(4):
        simulation = copy.deepcopy(start)
        simulation.server.last_write = simulation.server.writes + writes
        with contextlib.suppress(KilledError):
            simulation.step()
        simulation.server.last_write, simulation.memory = None, reconciler.ReconcileMemory()
        simulation.step()
        assert simulation.accepted == {"new"}, writes


def test_a_rolling_update_to_the_keys_is_cut_short_even_if_its_old_pod_is_not_ready():
    """Its old ReplicaSet would replace each pod that is deleted with another that needs no key."""
    simulation = KeyedSimulation()
    (deployment,) = simulation.observed.of_kind("Deployment")
    template = api_keys.mounted(deployment["spec"]["template"], SecretKey(name="missing"))
    deployment["spec"]["template"] = template
    deployment["status"] |= {"replicas": 2, "updatedReplicas": 1}
    simulation.observed.gateway_pods[0].body["status"] = {"phase": "Pending"}
    simulation.edit(gateway=keys("missing"))
    simulation.step()
    (recreated,) = simulation.observed.of_kind("Deployment")
    assert recreated["metadata"]["uid"] != deployment["metadata"]["uid"]


def test_a_deployment_that_has_lost_its_owner_gets_the_keys():
    simulation = KeyedSimulation()
    del simulation.observed.of_kind("Deployment")[0]["metadata"]["ownerReferences"]
    simulation.edit(gateway=keys("new"))
    simulation.step()
    assert simulation.accepted == {"new"}


def test_a_stage_that_is_down_is_not_blamed_on_keys_that_are_in_force():
    simulation = KeyedSimulation()
    simulation.edit(gateway=keys("new"), **INVALID)
    simulation.settle()
    simulation.observed.pods[0].body["status"] = ended(1)
    simulation.observed.gateway_pods[0].body["status"] = {"phase": "Running"}
    simulation.step()
    assert not simulation.conditions["Ready"].is_true
    assert simulation.reason("Ready") != "KeysPending"


@obstacles
def test_an_edit_that_does_not_complete_removes_no_keys(obstacle):
    simulation = KeyedSimulation("old")
    obstacle(simulation)
    simulation.edit(gateway={})
    simulation.settle()
    assert simulation.accepted == {"old"}
    simulation.miss_deadline()
    assert (simulation.accepted, simulation.reason("Ready")) == ({"old"}, "Serving")


def test_keys_that_came_with_an_invalid_edit_outlast_another_and_go_with_a_valid_one():
    simulation = KeyedSimulation()
    simulation.edit(gateway=keys("new"), **INVALID)
    simulation.settle()
    simulation.edit(gateway={})
    simulation.settle()
    assert simulation.accepted == {"new"}
    assert "requires the API keys of the Secret new" in simulation.conditions["Degraded"].message
    simulation.edit(stageOverrides={})
    simulation.settle()
    assert (simulation.accepted, simulation.reason("Progressing")) == ({None}, "Complete")


@pytest.mark.parametrize("change", [{}, {"model": "other"}], ids=["alone", "with a new revision"])
def test_an_edit_that_removes_keys_completes_even_if_their_secret_was_deleted_with_it(change):
    simulation = KeyedSimulation("old")
    simulation.secrets.remove("old")
    simulation.edit(gateway={}, **change)
    simulation.settle()
    assert (simulation.accepted, simulation.reason("Ready"), simulation.reason("Progressing")) == (
        {None},
        "Serving",
        "Complete",
    )
