"""The layers of a stage pod, and how the user's templates are merged over them."""

import json

import pytest
import yaml

from omnistage_api import wiring
from omnistage_api.v1alpha1.policies import Timeouts
from omnistage_operator import names
from omnistage_operator.settings import Settings
from tests.support.objects import DEPLOY, GPU, gpus, pipeline
from tests.support.operator.rendered_pods import (
    LARGE_NODE,
    env,
    env_template,
    first_stage_pod,
)
from tests.support.operator.simulated_cluster import plan, serving


def test_a_stage_pod_has_the_settings_that_vllm_needs():
    spec, container = first_stage_pod(pipeline(startupTimeoutSeconds=3600))
    (shm,) = (mount["name"] for mount in container["volumeMounts"] if mount["mountPath"] == "/dev/shm")
    assert {"name": shm, "emptyDir": {"medium": "Memory"}} in spec["volumes"]
    assert (spec["enableServiceLinks"], spec["automountServiceAccountToken"]) == (False, False)
    probe = container["startupProbe"]
    assert 3600 <= probe["periodSeconds"] * (probe["failureThreshold"] - 1) < 3610
    assert spec["terminationGracePeriodSeconds"] > Timeouts().drain_seconds
    assert not any("VISIBLE_DEVICES" in name for name in env(container))


def test_a_pod_with_no_device_sees_no_gpu():
    _, container = first_stage_pod(pipeline(on=["cpu"]))
    assert env(container)["NVIDIA_VISIBLE_DEVICES"] == "void"
    assert "limits" not in container["resources"]


def test_the_cache_and_the_token_reach_the_pod():
    manifest = pipeline(modelCache={"claimName": "kept", "offline": True}, hubTokenSecret={"name": "hf"})
    claim = {"kind": "PersistentVolumeClaim", "metadata": {"name": "kept"}, "spec": {}}
    spec, container = first_stage_pod(manifest, claim)
    assert {"name": "models", "persistentVolumeClaim": {"claimName": "kept"}} in spec["volumes"]
    assert {"name": "models", "mountPath": "/models"} in container["volumeMounts"]
    token = {"secretKeyRef": {"name": "hf", "key": "token"}}
    assert env(container).items() >= {"HF_HUB_CACHE": "/models/hub", "HF_HUB_OFFLINE": "1"}.items()
    assert env(container)["HF_TOKEN"] == token


def test_later_templates_win():
    manifest = pipeline(
        podTemplate=env_template(B="spec", C="spec", D="spec"),
        on=[{"platform": "cuda", "image": "mine", "podTemplate": env_template(C="entry", D="entry")}],
        stages=[{"name": "thinker", "podTemplate": env_template(D="stage")}],
    )
    _, container = first_stage_pod(manifest, values={"stagePodTemplate": env_template(A="chart", B="chart")})
    assert [env(container)[name] for name in "ABCD"] == ["chart", "spec", "entry", "stage"]
    assert container["image"] == "mine"


def test_a_template_cannot_undo_the_pin_the_devices_or_the_labels():
    terms = [{"matchExpressions": [{"key": "absent", "operator": "DoesNotExist"}]}] * 2
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    template = {
        "metadata": {"labels": {names.PIPELINE: "other", "team": "speech"}},
        "spec": {
            "affinity": {"nodeAffinity": required},
            "containers": [{"name": "stage", "resources": {"limits": {GPU: 5}}}],
        },
    }
    pod = plan(pipeline(podTemplate=template), LARGE_NODE).pods[0].body
    pin = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]}
    (pinned,) = pod["spec"]["affinity"]["nodeAffinity"].values()
    assert pinned["nodeSelectorTerms"] == [term | pin for term in terms]
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {GPU: "1"}
    assert pod["metadata"]["labels"].items() >= {names.PIPELINE: "demo", "team": "speech"}.items()


def test_a_user_s_variables_pass_through_kubernetes_untouched():
    (pod,) = plan(pipeline(count=1, sizing={0: {"env": {"A": "$(POD_IP) é"}}}), LARGE_NODE).pods
    assert json.loads(pod.body["metadata"]["annotations"][names.UNIT])["stages"][0]["env"] == {
        "A": "$(POD_IP) é"
    }


def test_stages_that_share_a_device_pool_their_resources():
    stages = [
        {"name": "thinker", "resources": {"limits": {"cpu": 1, "memory": "1Gi", "rdma/ib": 1}}},
        {"name": "voice", "resources": {"requests": {"cpu": "250m"}, "limits": {"memory": "1Gi"}}},
    ]
    _, container = first_stage_pod(pipeline(sizing={0: {"devices": 3}, 1: {"devices": 3}}, stages=stages))
    limits = {"memory": str(2 << 30), "rdma/ib": "1", GPU: "1"}
    assert container["resources"] == {"limits": limits, "requests": limits | {"cpu": "1.25"}}
    assert container["startupProbe"]["httpGet"]["port"] == wiring.http_port(1)


def test_the_gpu_manifest_takes_one_gpu():
    result = plan(yaml.safe_load((DEPLOY / "voice-gpu.yaml").read_text()), gpus("a", "H100", 8))
    assert [(pod.stage_ids, pod.devices) for pod in result.pods] == [
        ([0, 1], 1),
        ([2], 0),
        ([3], 0),
        ([3], 0),
    ]


@pytest.mark.parametrize("file", ["minimax-h3.yaml", "minimax-h3-native.yaml"])
def test_a_pod_that_may_hold_videos_is_given_time_for_them_unless_it_is_frozen(file):
    large = gpus("a", "H200", 8)
    large["status"]["allocatable"]["memory"] = "1Ti"
    result = plan(yaml.safe_load((DEPLOY / file).read_text()), large)
    assert {pod.body["spec"]["terminationGracePeriodSeconds"] for pod in result.pods} == {615}
    probe = result.pods[0].body["spec"]["containers"][0]["livenessProbe"]
    assert (probe["periodSeconds"] * probe["failureThreshold"], probe["terminationGracePeriodSeconds"]) == (
        60,
        15,
    )


def test_a_platform_s_template_reaches_only_its_own_pods_and_is_overridden_by_the_pipeline_s():
    cuda = env_template(A="platform", B="platform")
    cuda["spec"]["runtimeClassName"] = "nvidia"
    values = {"stagePodTemplate": env_template(A="chart"), "platformPodTemplates": {"cuda": cuda}}
    manifest = pipeline(sizing={1: {"devices": "cpu"}}, podTemplate=env_template(B="spec"))
    on_gpu, on_cpu = (pod.body["spec"] for pod in plan(manifest, LARGE_NODE, values=values).pods)
    assert (on_gpu["runtimeClassName"], on_cpu.get("runtimeClassName")) == ("nvidia", None)
    assert [env(on_gpu["containers"][0])[name] for name in "AB"] == ["platform", "spec"]


def test_a_platform_s_template_reaches_a_running_pipeline_only_when_it_is_restarted():
    def classes():
        return {pod.body["spec"].get("runtimeClassName") for pod in simulation.observed.pods}

    simulation = serving(4)
    simulation.settings = Settings(platformPodTemplates={"cuda": {"spec": {"runtimeClassName": "nvidia"}}})
    assert simulation.settle() == []
    simulation.delete(simulation.observed.pods[0].body)
    simulation.settle()
    assert classes() == {None}
    simulation.restart()
    simulation.settle()
    simulation.settings = Settings()
    simulation.delete(simulation.observed.pods[0].body)
    simulation.settle()
    assert classes() == {"nvidia"}
