"""The autoscaler's inputs, gathered from the objects that the operator builds."""

import copy

import pytest

from omnistage_api.contract.load import GatewayLoad
from omnistage_operator.controller.autoscaler import Autoscaler
from omnistage_operator.controller.pipeline_informer import PipelineInformer
from tests.support.autoscaling import pods
from tests.support.objects import GPU, cells, ended, node, pipeline
from tests.support.operator.simulated_cluster import READY, SETTINGS

KEY = ("default", "demo")
SCALES_TO_ZERO = {"minReplicas": 0, "maxReplicas": 3, "idleSeconds": 10}


def voice(**spec):
    return pods.running(
        pipeline(stages=[{"name": "voice", "autoscaling": SCALES_TO_ZERO}], **spec), node("a", {GPU: 6})
    )


def autoscaled_pipeline(bodies):
    informer = PipelineInformer(SETTINGS)
    for body in bodies:
        informer.see(body)
    return Autoscaler(None, informer).autoscaled_pipeline(KEY)


def inputs_of(bodies, gateway=None):
    found = autoscaled_pipeline(bodies)
    samples = dict.fromkeys(found.stage_targets(), "is silent")
    return found.inputs_for(found.stages[0], samples, dict.fromkeys(found.gateway_targets(), gateway))


@pytest.fixture(scope="module")
def served():
    return pods.objects(voice())


def test_only_autoscaled_stages_are_scraped(served):
    found = autoscaled_pipeline(served)
    assert [(target.stage_id, target.port) for target in found.stage_targets()] == [(1, 9101)]
    assert [target.port for target in found.gateway_targets()] == [9100]
    assert autoscaled_pipeline(pods.objects(pods.running(pipeline(), node("a", {GPU: 2})))) is None


def test_a_cell_is_scraped_at_its_head_and_gateways_only_if_it_may_scale_to_zero():
    simulation = pods.running(cells(replicas=2, autoscaling={"maxReplicas": 3}), node("a", {GPU: 4}))
    found = autoscaled_pipeline(pods.objects(simulation))
    assert [target.pod for target in found.stage_targets()] == [
        replica.pods[0].name for replica in simulation.observed.replicas
    ]
    assert found.gateway_targets() == []


def test_pods_that_only_have_the_labels_are_not_scraped(served):
    copies = copy.deepcopy([body for body in served if body["kind"] == "Pod"])
    for index, body in enumerate(copies):
        body["metadata"] |= {"name": f"copy-{index}", "uid": f"copy-{index}", "ownerReferences": []}
        body["metadata"].get("annotations", {}).pop("omnistage.io/replica", None)
    found, plain = autoscaled_pipeline([*served, *copies]), autoscaled_pipeline(served)
    assert (found.stage_targets(), found.gateway_targets()) == (
        plain.stage_targets(),
        plain.gateway_targets(),
    )


def test_a_suspended_or_deleted_pipeline_is_left_alone(served):
    first, *children = served
    assert autoscaled_pipeline([first | {"spec": first["spec"] | {"suspend": True}}, *children]) is None
    informer = PipelineInformer(SETTINGS)
    for body in served:
        informer.see(body)
    informer.see(first, gone=True)
    assert Autoscaler(None, informer).autoscaled_pipeline(KEY) is None


@pytest.mark.parametrize("change", [{"model": "other"}, {"priorityClassName": "high"}])
def test_a_rollout_is_seen_and_keeps_it_awake(served, change):
    assert (inputs_of(served).rolling, inputs_of(served).can_scale_to_zero) == (False, True)
    simulation = voice()
    simulation.manifest["spec"] |= change
    simulation.step()
    found = inputs_of(pods.objects(simulation))
    assert (found.rolling, found.can_scale_to_zero, found.ready) == (True, False, 1)


@pytest.mark.parametrize(("status", "failing"), [({}, 0), (ended(1), 1), (READY | ended(1, ready=True), 0)])
def test_a_replica_that_fails_is_told_from_one_that_starts_or_has_recovered(served, status, failing):
    bodies = [body | {"status": status} if body["kind"] == "Pod" else body for body in served]
    assert inputs_of(bodies).failing == failing


@pytest.mark.parametrize(("wanted", "idle", "wakes"), [([1], 0, True), ([0], 0, False), ([1], 10, False)])
def test_a_waiting_request_counts_unless_the_gateway_has_been_idle_since(served, wanted, idle, wakes):
    assert (
        inputs_of(served, GatewayLoad(open=0, idle_seconds=idle, wanted=wanted)).has_waiting_request == wakes
    )


@pytest.mark.parametrize(
    ("namespace", "target", "competing"),
    [
        ("default", {}, "theirs"),
        ("other", {}, None),
        ("default", {"name": "demo-thinker"}, None),
        ("default", {"apiVersion": "apps/v1", "kind": "Deployment"}, None),
    ],
)
def test_only_an_hpa_that_targets_the_stage_competes_with_the_autoscaler(
    served, namespace, target, competing
):
    target = {"apiVersion": "omnistage.io/v1alpha1", "kind": "OmniStage", "name": "demo-voice"} | target
    metadata = {"name": "theirs", "namespace": namespace, "uid": "hpa"}
    hpa = {"kind": "HorizontalPodAutoscaler", "metadata": metadata, "spec": {"scaleTargetRef": target}}
    assert inputs_of([*served, hpa]).competing_hpa == competing
