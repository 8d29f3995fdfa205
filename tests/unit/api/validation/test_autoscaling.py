"""Where `autoscaling` may be written, and the warnings about its settings."""

import pytest

from omnistage_api import loader
from omnistage_api.resolved import resolve
from omnistage_api.v1alpha1.pipeline import Accelerator
from tests.support.api import manifests
from tests.support.objects import pipeline

SHARED = {0: {"devices": "0"}, 1: {"devices": "0"}}


def scaled(**most):
    return [{"name": name, "autoscaling": {"maxReplicas": count}} for name, count in most.items()]


def test_a_stage_of_a_cell_cannot_be_autoscaled_alone():
    found = manifests.problems(manifests.omni(stages=scaled(talker=2)))
    assert "move it to spec.autoscaling" in found["spec.stages[0].autoscaling"]


@pytest.mark.parametrize(
    "sharing",
    [
        {"sizing": SHARED},
        {"placement": {"layout": "SinglePod"}},
        {
            "sizing": {0: {"devices": "0"}, 1: {"devices": "1"}},
            "deploy": {"platforms": {"npu": {"stages": [{"stage_id": n, "devices": "0"} for n in (0, 1)]}}},
        },
    ],
    ids=["a device", "a pod", "a device on one platform"],
)
def test_stages_that_share_a_pod_must_agree(sharing):
    found = manifests.problems(pipeline(stages=scaled(thinker=2, voice=3), **sharing))
    assert list(found) == ["spec.stages[1].autoscaling"]
    assert "voice shares a pod with thinker" in found["spec.stages[1].autoscaling"]
    for stages in (scaled(thinker=2, voice=2), scaled(voice=3)):
        assert manifests.warnings(pipeline(stages=stages, **sharing)) == {}


def test_stages_in_pods_of_their_own_may_differ():
    apart = pipeline(sizing=SHARED, placement={"layout": "PerStage"}, stages=scaled(thinker=2, voice=3))
    assert manifests.warnings(apart) == {}


def test_a_written_count_outside_the_bounds_gets_a_warning():
    native = manifests.warnings(pipeline(sizing={1: {"num_replicas": 4}}, stages=scaled(voice=3)))
    assert native == {
        "spec.stages[0].autoscaling.maxReplicas": "num_replicas of voice is 4, but it starts with 3; "
        "make the two agree"
    }
    bounds = {"minReplicas": 3, "maxReplicas": 4}
    cells = manifests.warnings(manifests.omni(replicas=2, autoscaling=bounds))
    assert "spec.replicas is 2, but it starts with 3" in cells["spec.autoscaling.minReplicas"]
    assert manifests.warnings(manifests.omni(autoscaling=bounds)) == manifests.warnings(manifests.omni())


def test_a_wait_that_no_admitted_request_reaches_gets_a_warning():
    stages = [{"name": "voice", "autoscaling": {"maxReplicas": 2, "queueWaitSeconds": 45}}]
    (message,) = manifests.warnings(pipeline(stages=stages)).values()
    assert "rejected at a queue wait of 30 s" in message
    assert manifests.warnings(pipeline(stages=stages, timeouts={"queueSeconds": 90})) == {}


def test_devices_that_are_listed_for_each_replica_set_no_limit():
    manifest = pipeline(sizing={1: {"devices": "1,2", "num_replicas": 2}}, stages=scaled(voice=5))
    assert manifests.warnings(manifest) == {}
    voice = resolve(loader.parse(manifest).spec).groups(Accelerator(platform="cuda"))[1]
    assert (voice.devices, voice.unit.stages[0].visible_devices) == (1, None)
