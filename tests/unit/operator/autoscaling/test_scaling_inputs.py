"""What the autoscaler makes of the objects that the operator really builds."""

import copy

import pytest

from omnistage_api.contract.load import GatewayLoad
from omnistage_operator.controller.autoscaler import Autoscaler
from omnistage_operator.controller.pipeline_informer import PipelineInformer
from tests.support.autoscaling import pods
from tests.support.objects import GPU, cells, ended, node, pipeline
from tests.support.operator.simulated_cluster import READY, SETTINGS

KEY = ("default", "demo")
SLEEPY = {"minReplicas": 0, "maxReplicas": 3, "idleSeconds": 10}


def voice(**spec):
    return pods.running(
        pipeline(stages=[{"name": "voice", "autoscaling": SLEEPY}], **spec), node("a", {GPU: 6})
    )


def survey(bodies):
    informer = PipelineInformer(SETTINGS)
    for body in bodies:
        informer.see(body)
    return Autoscaler(None, informer).autoscaled_pipeline(KEY)


def situation(bodies, gateway=None):
    found = survey(bodies)
    samples = dict.fromkeys(found.stage_targets(), "is silent")
    return found.inputs_for(found.stages[0], samples, dict.fromkeys(found.gateway_targets(), gateway))


@pytest.fixture(scope="module")
def served():
    return pods.objects(voice())


def test_only_what_autoscales_is_asked(served):
    found = survey(served)
    assert [(each.stage_id, each.port) for each in found.stage_targets()] == [(1, 9101)]
    assert [each.port for each in found.gateway_targets()] == [9100]
    assert survey(pods.objects(pods.running(pipeline(), node("a", {GPU: 2})))) is None


def test_a_cell_is_asked_at_its_head_and_gateways_only_if_it_may_sleep():
    simulation = pods.running(cells(replicas=2, autoscaling={"maxReplicas": 3}), node("a", {GPU: 4}))
    found = survey(pods.objects(simulation))
    assert [each.pod for each in found.stage_targets()] == [
        each.pods[0].name for each in simulation.observed.replicas
    ]
    assert found.gateway_targets() == []


def test_pods_that_only_have_the_labels_are_not_asked(served):
    copies = copy.deepcopy([body for body in served if body["kind"] == "Pod"])
    for index, body in enumerate(copies):
        body["metadata"] |= {"name": f"copy-{index}", "uid": f"copy-{index}", "ownerReferences": []}
        body["metadata"].get("annotations", {}).pop("omnistage.io/replica", None)
    found, plain = survey([*served, *copies]), survey(served)
    assert (found.stage_targets(), found.gateway_targets()) == (
        plain.stage_targets(),
        plain.gateway_targets(),
    )


def test_a_suspended_or_deleted_pipeline_is_left_alone(served):
    first, *children = served
    assert survey([first | {"spec": first["spec"] | {"suspend": True}}, *children]) is None
    informer = PipelineInformer(SETTINGS)
    for body in served:
        informer.see(body)
    informer.see(first, gone=True)
    assert Autoscaler(None, informer).autoscaled_pipeline(KEY) is None


@pytest.mark.parametrize("change", [{"model": "other"}, {"priorityClassName": "high"}])
def test_a_rollout_is_seen_and_keeps_it_awake(served, change):
    assert (situation(served).rolling, situation(served).can_scale_to_zero) == (False, True)
    simulation = voice()
    simulation.manifest["spec"] |= change
    simulation.step()
    found = situation(pods.objects(simulation))
    assert (found.rolling, found.can_scale_to_zero, found.ready) == (True, False, 1)


@pytest.mark.parametrize(("status", "failing"), [({}, 0), (ended(1), 1), (READY | ended(1, ready=True), 0)])
def test_a_replica_that_fails_is_told_from_one_that_starts_or_has_recovered(served, status, failing):
    bodies = [body | {"status": status} if body["kind"] == "Pod" else body for body in served]
    assert situation(bodies).failing == failing


@pytest.mark.parametrize(("wanted", "idle", "wakes"), [([1], 0, True), ([0], 0, False), ([1], 10, False)])
def test_it_is_wanted_by_a_request_that_is_not_from_before_it_fell_idle(served, wanted, idle, wakes):
    assert (
        situation(served, GatewayLoad(open=0, idle_seconds=idle, wanted=wanted)).has_waiting_request == wakes
    )


@pytest.mark.parametrize(
    ("namespace", "target", "rival"),
    [
        ("default", {}, "theirs"),
        ("other", {}, None),
        ("default", {"name": "demo-thinker"}, None),
        ("default", {"apiVersion": "apps/v1", "kind": "Deployment"}, None),
    ],
)
def test_only_an_hpa_that_targets_the_stage_is_its_rival(served, namespace, target, rival):
    target = {"apiVersion": "omnistage.io/v1alpha1", "kind": "OmniStage", "name": "demo-voice"} | target
    metadata = {"name": "theirs", "namespace": namespace, "uid": "hpa"}
    hpa = {"kind": "HorizontalPodAutoscaler", "metadata": metadata, "spec": {"scaleTargetRef": target}}
    assert situation([*served, hpa]).competing_hpa == rival
