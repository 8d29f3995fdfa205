"""What the operator builds."""

import json
import re

import pytest
import yaml

from omnistage_api import wiring
from omnistage_api.v1alpha1.policies import Timeouts
from omnistage_operator import names
from omnistage_operator.settings import Settings
from tests.support.objects import CHART, DEPLOY, GPU, NPU, gpus, node, pipeline
from tests.support.operator.simulated_cluster import plan, serving

LARGE = node("a", {GPU: 8, "rdma/ib": 1})


def pod_of(manifest, *objects, **options):
    spec = plan(manifest, LARGE, *objects, **options).pods[0].body["spec"]
    return spec, spec["containers"][0]


def env(container):
    return {each["name"]: each.get("value", each.get("valueFrom")) for each in container["env"]}


def sets(**variables):
    listed = [{"name": name, "value": value} for name, value in variables.items()]
    return {"spec": {"containers": [{"name": "stage", "env": listed}]}}


def test_a_stage_pod_avoids_the_known_traps():
    spec, container = pod_of(pipeline(startupTimeoutSeconds=3600))
    (shm,) = (mount["name"] for mount in container["volumeMounts"] if mount["mountPath"] == "/dev/shm")
    assert {"name": shm, "emptyDir": {"medium": "Memory"}} in spec["volumes"]
    assert (spec["enableServiceLinks"], spec["automountServiceAccountToken"]) == (False, False)
    probe = container["startupProbe"]
    assert 3600 <= probe["periodSeconds"] * (probe["failureThreshold"] - 1) < 3610
    assert spec["terminationGracePeriodSeconds"] > Timeouts().drain_seconds
    assert not any("VISIBLE_DEVICES" in name for name in env(container))


def test_a_pod_with_no_device_sees_no_gpu():
    _, container = pod_of(pipeline(on=["cpu"]))
    assert env(container)["NVIDIA_VISIBLE_DEVICES"] == "void"
    assert "limits" not in container["resources"]


def test_the_cache_and_the_token_reach_the_pod():
    manifest = pipeline(modelCache={"claimName": "kept", "offline": True}, hubTokenSecret={"name": "hf"})
    claim = {"kind": "PersistentVolumeClaim", "metadata": {"name": "kept"}, "spec": {}}
    spec, container = pod_of(manifest, claim)
    assert {"name": "models", "persistentVolumeClaim": {"claimName": "kept"}} in spec["volumes"]
    assert {"name": "models", "mountPath": "/models"} in container["volumeMounts"]
    token = {"secretKeyRef": {"name": "hf", "key": "token"}}
    assert env(container).items() >= {"HF_HUB_CACHE": "/models/hub", "HF_HUB_OFFLINE": "1"}.items()
    assert env(container)["HF_TOKEN"] == token


def test_later_templates_win():
    manifest = pipeline(
        podTemplate=sets(B="spec", C="spec", D="spec"),
        on=[{"platform": "cuda", "image": "mine", "podTemplate": sets(C="entry", D="entry")}],
        stages=[{"name": "thinker", "podTemplate": sets(D="stage")}],
    )
    _, container = pod_of(manifest, values={"stagePodTemplate": sets(A="chart", B="chart")})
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
    pod = plan(pipeline(podTemplate=template), LARGE).pods[0].body
    pin = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]}
    (pinned,) = pod["spec"]["affinity"]["nodeAffinity"].values()
    assert pinned["nodeSelectorTerms"] == [term | pin for term in terms]
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {GPU: "1"}
    assert pod["metadata"]["labels"].items() >= {names.PIPELINE: "demo", "team": "speech"}.items()


def test_a_user_s_variables_pass_through_kubernetes_untouched():
    (pod,) = plan(pipeline(count=1, sizing={0: {"env": {"A": "$(POD_IP) é"}}}), LARGE).pods
    assert json.loads(pod.body["metadata"]["annotations"][names.UNIT])["stages"][0]["env"] == {
        "A": "$(POD_IP) é"
    }


def test_stages_that_share_a_device_pool_their_resources():
    stages = [
        {"name": "thinker", "resources": {"limits": {"cpu": 1, "memory": "1Gi", "rdma/ib": 1}}},
        {"name": "voice", "resources": {"requests": {"cpu": "250m"}, "limits": {"memory": "1Gi"}}},
    ]
    _, container = pod_of(pipeline(sizing={0: {"devices": 3}, 1: {"devices": 3}}, stages=stages))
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


def templates(manifest):
    """The specs of its first stage pod and of its gateway."""
    result = plan(manifest, gpus("a", "H100", 8))
    (gateway,) = (body for body in result.objects if body["kind"] == "Deployment")
    return result.pods[0].body["spec"], gateway["spec"]["template"]["spec"]


def flags(spec):
    return dict(each.split("=", 1) for each in spec["containers"][0]["args"])


def cells(name="qwen3_tts", **spec):
    return pipeline() | {"spec": {"model": "m", "pipeline": name, **spec}}


@pytest.mark.parametrize("make", [pipeline, cells])
def test_a_spec_of_the_first_release_needs_nothing_that_its_images_lack(make):
    stage, gateway = templates(make(timeouts={"drainSeconds": 60}, gateway={"wakeSeconds": 5}))
    assert flags(stage).keys() == {"--config", "--revision", "--host"}
    assert flags(gateway).keys() == {"--config", "--revision", "--service", "--peers"}
    assert gateway["containers"][0]["livenessProbe"]["httpGet"] == {"path": "/load", "port": 9100}


@pytest.mark.parametrize("make", [pipeline, cells])
def test_timeouts_and_tracing_reach_every_pod_and_replace_the_stages(make):
    timeouts = {"drainSeconds": 200, "stallSeconds": 9}
    tracing = {"endpoint": "http://collector:4318", "sampleRatio": 0.25}
    for spec in templates(make(timeouts=timeouts, tracing=tracing)):
        assert json.loads(flags(spec)["--timeouts"]) == timeouts
        assert 215 <= spec["terminationGracePeriodSeconds"] <= 220
        variables = env(spec["containers"][0])
        assert variables["OTEL_EXPORTER_OTLP_ENDPOINT"] == tracing["endpoint"]
        assert variables["OTEL_TRACES_SAMPLER_ARG"] == "0.25"
        # Kubernetes expands only variables that come earlier.
        assert list(variables).index("POD_NAME") < list(variables).index("OTEL_RESOURCE_ATTRIBUTES")
    specs = ({}, {"timeouts": timeouts}, {"tracing": tracing})
    pods = [plan(make(**spec), gpus("a", "H100", 8)).pods[0] for spec in specs]
    assert (len({pod.sizing for pod in pods}), len({pod.revision for pod in pods})) == (3, 1)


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


def test_a_gateway_gets_its_limits_and_keys_that_can_rotate():
    options = {"apiKeySecret": {"name": "mine", "key": "all"}, "maxRequests": 7}
    stages = [{"name": "voice", "autoscaling": {"minReplicas": 0, "maxReplicas": 2}}]
    stage, gateway = templates(pipeline(gateway=options, stages=stages))
    assert flags(gateway).items() >= {"--max-requests": "7", "--wake-seconds": "120"}.items()
    folder, _, file = flags(gateway)["--api-keys"].rpartition("/")
    (mount,) = (each for each in gateway["containers"][0]["volumeMounts"] if each["mountPath"] == folder)
    assert "subPath" not in mount
    source = {"secretName": "mine", "items": [{"key": "all", "path": file}]}
    assert {"name": mount["name"], "secret": source} in gateway["volumes"]
    assert "mine" not in json.dumps(stage)


def test_the_chart_s_defaults_are_the_operator_s():
    assert Settings.model_validate(yaml.safe_load((CHART / "values.yaml").read_text())) == Settings()


def test_hashes_do_not_change_between_releases():
    """If this fails, an upgrade would restart every user's stages."""
    values = {"images": {"omnistage": "o", "runtime": dict.fromkeys(Settings().images.runtime, "r")}}
    result = plan(pipeline(count=1, sizing={0: {"max_num_seqs": 2}}), LARGE, values=values)
    (record,) = (body for body in result.objects if body["kind"] == "ConfigMap")
    assert (record["metadata"]["annotations"][names.FINGERPRINT], result.pods[0].sizing) == (
        "904d49f6",
        "476bb747",
    )


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (("a", "b-c"), ("a-b", "c")),
        (("a.b",), ("a-b",)),
        (("p", "Code_2"), ("p", "code-2")),
        (("x" * 253,), ("x" * 252 + "y",)),
        (("x" * 60, "thinker"), ("x" * 60, "thinkers")),
        (("3d",), ("p3d",)),
    ],
)
def test_awkward_names_give_valid_and_distinct_ones(one, other):
    assert names.child(*one) != names.child(*other)
    for name in (names.child(*one), names.child(*other)):
        assert re.fullmatch("[a-z]([-a-z0-9]{0,61}[a-z0-9])?", name)


def test_a_platform_s_template_reaches_only_its_own_pods_and_lies_under_the_pipeline_s():
    cuda = sets(A="platform", B="platform")
    cuda["spec"]["runtimeClassName"] = "nvidia"
    values = {"stagePodTemplate": sets(A="chart"), "platformPodTemplates": {"cuda": cuda}}
    manifest = pipeline(sizing={1: {"devices": "cpu"}}, podTemplate=sets(B="spec"))
    on_gpu, on_cpu = (pod.body["spec"] for pod in plan(manifest, LARGE, values=values).pods)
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


def test_no_default_image_names_a_rocm_repository_of_upstream_s():
    assert {name for name in Settings().images.vllm_omni.values() if "/" in name} == {
        "vllm/vllm-omni:v0.30.0",
        "quay.io/ascend/vllm-omni:v0.30.0",
    }


@pytest.mark.parametrize(
    ("annotations", "ids"),
    [
        ({}, {"runAsUser": 65532, "runAsGroup": 65532, "fsGroup": 65532}),
        ({"uid-range": "many"}, {"runAsUser": 65532, "runAsGroup": 65532, "fsGroup": 65532}),
        ({"uid-range": "1000680000/10000"}, {"runAsUser": 1000680000, "fsGroup": 1000680000}),
        (
            {"uid-range": "1000680000-1000689999", "supplemental-groups": "5000/10,7000/10"},
            {"runAsUser": 1000680000, "fsGroup": 5000},
        ),
    ],
)
def test_pods_run_with_the_ids_that_openshift_assigns_to_their_namespace(annotations, ids):
    marks = {f"openshift.io/sa.scc.{key}": value for key, value in annotations.items()}
    namespace = {"kind": "Namespace", "metadata": {"name": "default", "annotations": marks}}
    manifest = cells(stageOverrides={"0": {"tensor_parallel_size": 2, "devices": "0,1"}})
    result = plan(manifest, node("a", {NPU: 8}), namespace)
    (gateway,) = (body["spec"]["template"] for body in result.objects if body["kind"] == "Deployment")
    for pod in (gateway, *(each.body for each in result.pods)):
        context = pod["spec"]["securityContext"]
        assert {key: context[key] for key in context.keys() & {"runAsUser", "runAsGroup", "fsGroup"}} == ids
    account = f"omnistage:x:{ids['runAsUser']}:{ids.get('runAsGroup', 0)}:"
    assert account in result.pods[0].body["metadata"]["annotations"][names.PASSWD]
