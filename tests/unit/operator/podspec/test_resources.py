"""The requests and limits that pods get by default, and what LimitRanges and quotas make of them."""

import random

import pytest
import yaml

from omnistage_api import quantities
from tests.support.admission import limit_range, resource_quota
from tests.support.objects import DEPLOY, GPU, cells, gpus, node, pipeline
from tests.support.operator.simulated_cluster import Simulation, nodes_of, plan, settled

DISK = "ephemeral-storage"
CLAIM = {"kind": "PersistentVolumeClaim", "metadata": {"name": "models"}, "spec": {}}
MIB = 1 << 20
GIB = 1 << 30


def machine(name="large", memory="1Ti", disk="2Ti", cpu=64):
    body = gpus(name, "H100", 8)
    body["status"]["allocatable"] |= {"cpu": str(cpu), "memory": memory} | ({DISK: disk} if disk else {})
    return body


def example(name, **spec):
    manifest = yaml.safe_load((DEPLOY / f"{name}.yaml").read_text())
    return manifest | {"spec": manifest["spec"] | spec}


def one_stage(size="10G", on="cuda", sizing=None, podTemplate=None, **resources):  # noqa: N803
    stage = {"name": "thinker", "resources": resources} | ({"weightsSize": size} if size else {})
    return pipeline(count=1, on=[on], sizing=sizing, stages=[stage], podTemplate=podTemplate)


def specs(result):
    """Of every pod that would be created, the gateway's last."""
    assert result.placed, result.reasons
    gateways = [body["spec"]["template"] for body in result.objects if body["kind"] == "Deployment"]
    return [body["spec"] for body in (*(pod.body for pod in result.pods), *gateways)]


def containers(result):
    return [
        container
        for spec in specs(result)
        for container in (*spec["containers"], *spec.get("initContainers", ()))
    ]


def amounts(container, side="requests"):
    return {name: quantities.parse(amount) for name, amount in container["resources"].get(side, {}).items()}


def first(manifest, *objects, side="requests"):
    return amounts(containers(plan(manifest, machine(), CLAIM, *objects))[0], side)


def test_a_large_model_avoids_a_node_that_is_too_small_to_download_it():
    small = machine("small", memory="16Gi", disk="40Gi")
    assert set(nodes_of(plan(example("qwen3-omni"), small, machine())).values()) == {"large"}
    reason = plan(example("qwen3-omni"), small).reasons[0]
    assert f"of {DISK} free. Its pod downloads 66.4 GB of weights to the node's disk;" in reason
    assert "spec.modelCache.claimName" in reason
    assert "downloads" not in plan(example("qwen3-omni"), machine(memory="1Gi")).reasons[0]


def test_every_pod_of_a_cell_has_disk_for_the_whole_checkpoint():
    stages = [spec["containers"][0] for spec in specs(plan(example("qwen3-omni"), machine()))[:-1]]
    assert [66.4e9 < amounts(stage)[DISK] < 80e9 for stage in stages] == [True, True]


def test_downloads_to_one_node_are_added_up():
    assert not plan(example("hunyuan-image3-t2i"), machine(disk="250Gi")).placed
    assert plan(example("hunyuan-image3-t2i"), machine(disk="350Gi")).placed


@pytest.mark.parametrize("file", ["qwen3-tts", "qwen3-omni", "voice", "image"])
def test_every_container_requests_cpu_and_memory(file):
    for container in containers(plan(example(file), machine())):
        assert amounts(container)["cpu"] > 0
        assert amounts(container)["memory"] >= 256 << 20
        limited = {"memory"} if container["name"] == "gateway" else set()
        assert container["resources"].get("limits", {}).keys() - {GPU} == limited


def gateway_memory_of(manifest, *objects):
    """Return the gateway's memory request and limit, in MiB."""
    gateway = containers(plan(manifest, machine(), *objects))[-1]
    (variable,) = (variable for variable in gateway["env"] if variable["name"] == "OMNISTAGE_MEMORY_LIMIT")
    assert variable["valueFrom"] == {"resourceFieldRef": {"resource": "limits.memory"}}
    return tuple(amounts(gateway, side)["memory"] / MIB for side in ("requests", "limits"))


@pytest.mark.parametrize(
    ("file", "gateway", "expected"),
    [
        ("voice", {}, (448, 1472)),
        ("qwen3-tts", {}, (256, 512)),
        ("voice", {"maxRequests": 1}, (448, 1472)),
        ("voice", {"maxRequests": 4096}, (448, 2752)),
        ("voice", {"maxRequests": 1_000_000}, (448, 4288)),
        ("voice", {"resources": {"requests": {"memory": "256Mi"}}}, (256, 1472)),
        ("voice", {"resources": {"requests": {"memory": "4Gi"}}}, (4096, 8192)),
        (
            "voice",
            {"resources": {"requests": {"memory": "200Mi"}, "limits": {"memory": "300Mi"}}},
            (200, 300),
        ),
    ],
)
def test_the_gateway_is_told_its_memory_limit_which_follows_from_its_budget(file, gateway, expected):
    assert gateway_memory_of(example(file, gateway=gateway)) == expected


def test_a_limit_range_lowers_the_gateway_s_limit_with_a_warning():
    rule = limit_range(max={"memory": "1Gi"})
    manifest = one_stage(None, limits={"memory": "1Gi"})
    assert gateway_memory_of(manifest, rule) == (448, 1024)
    assert "LimitRange tight, and rejects what does not fit" in str(plan(manifest, machine(), rule).warnings)


def test_a_gateway_is_told_a_limit_that_is_set_for_its_whole_pod():
    template = {"spec": {"resources": {"limits": {"memory": "2Gi"}}}}
    gateway = containers(plan(example("voice", gateway={"podTemplate": template}), machine()))[-1]
    assert {"name": "OMNISTAGE_MEMORY_LIMIT", "value": str(2 * GIB)} in gateway["env"]
    assert "limits" not in gateway["resources"]


def test_piper_s_acoustic_stage_requests_more_than_long_texts_take():
    (pod,) = (pod for pod in plan(example("voice"), machine()).pods if pod.stage == "acoustic")
    assert amounts(pod.body["spec"]["containers"][0])["memory"] > 600 << 20


def mounting(path, source):
    stage = {"name": "stage", "volumeMounts": [{"name": "mine", "mountPath": path}]}
    return {"podTemplate": {"spec": {"volumes": [{"name": "mine"} | source], "containers": [stage]}}}


def caching_in(path, **fields):
    stage = {"name": "stage", "env": [{"name": "HF_HUB_CACHE", "value": path}], **fields}
    return {"podTemplate": {"spec": {"containers": [stage]}}}


@pytest.mark.parametrize(
    ("fields", "downloads"),
    [
        ({}, True),
        ({"modelCache": {"claimName": "models"}}, False),
        ({"model": "/weights/model"}, False),
        (mounting("/models/hub", {"hostPath": {"path": "/cache"}}), False),
        (mounting("/models", {"emptyDir": {}}), True),
        (mounting("/models", {"emptyDir": {"medium": "Memory"}}), False),
        (caching_in("/opt/weights"), False),
        (caching_in("/opt/weights", securityContext={"readOnlyRootFilesystem": False}), True),
        (caching_in("/tmp/hub"), True),
        (mounting("/mod", {"hostPath": {"path": "/cache"}}), True),
    ],
)
def test_only_weights_that_are_stored_on_the_node_s_disk_are_requested(fields, downloads):
    manifest = one_stage()
    manifest["spec"] |= fields
    assert (first(manifest)[DISK] > 10e9) == downloads


def test_memory_covers_the_weights_that_stay_in_it():
    assert first(one_stage("40G"))["memory"] < 8 * GIB
    assert first(one_stage("40G", on="cpu"))["memory"] > 40e9
    assert first(one_stage("40G", sizing={0: {"cpu_offload_gb": 20}}))["memory"] > 20 * GIB


def test_what_the_user_sets_wins_and_a_limit_alone_stays_the_request():
    written = {"requests": {"cpu": "10m"}, "limits": {"memory": "1Gi", DISK: "1Gi"}}
    in_template = {"spec": {"containers": [{"name": "stage", "resources": written}]}}
    for manifest in (one_stage(**written), one_stage(podTemplate=in_template)):
        assert first(manifest) == {"cpu": quantities.parse("10m"), GPU: 1}
        assert first(manifest, side="limits") == {"memory": GIB, DISK: GIB, GPU: 1}


def test_no_default_is_added_under_resources_that_the_whole_pod_has():
    template = {"spec": {"resources": {"limits": {"memory": "1Gi"}}}}
    assert first(one_stage(podTemplate=template)).keys() == {"cpu", DISK, GPU}


def test_a_stage_with_no_request_adds_a_default_to_that_of_the_stage_in_its_pod():
    stages = [{"name": "voice", "resources": {"requests": {"memory": "1Gi"}}}]
    manifest = pipeline(sizing={0: {"devices": 0}, 1: {"devices": 0}}, stages=stages)
    assert first(manifest)["memory"] == 3 * GIB


def test_a_node_that_reports_no_amount_gets_no_default_request_that_the_scheduler_would_reject():
    for container in containers(plan(example("qwen3-omni"), machine(disk=None))):
        assert amounts(container).keys() - {GPU} == {"cpu", "memory"}
    assert not plan(one_stage(requests={DISK: "1Gi"}), machine(disk=None)).placed


def test_a_default_limit_below_the_request_is_replaced_and_one_that_covers_it_stays():
    result = plan(example("voice"), machine(), limit_range(default={"memory": "1Gi"}))
    limits = [amounts(container, "limits")["memory"] / GIB for container in containers(result)]
    assert limits == [6, 6, 1, 1, 1472 / 1024]
    warned = [warning for warning in result.warnings if "LimitRange tight" in warning]
    assert "acoustic has a limit of 1Gi of memory because of the LimitRange tight, and is killed" in str(
        warned
    )


def test_default_limits_leave_a_stage_what_it_needs():
    small = limit_range(default={"cpu": "200m", "memory": "512Mi", DISK: "1Gi"})
    for size in ("10G", None):
        limits = first(one_stage(size), small, side="limits")
        assert (limits["cpu"] >= 2, limits["memory"] > 10e9, limits[DISK] > 20e9) == (True, True, True)


@pytest.mark.parametrize("ratio", [1, 1.5, 4])
def test_a_bound_on_the_ratio_raises_the_default_request_and_does_not_lower_the_limit(ratio):
    defaults = limit_range(default={"cpu": "200m", "memory": "512Mi"})
    needed = first(one_stage(), defaults, side="limits")
    result = plan(one_stage(), machine(), limit_range(maxLimitRequestRatio={"cpu": ratio, "memory": ratio}))
    assert amounts(containers(result)[0], "limits") == needed
    assert not [warning for warning in result.warnings if "LimitRange" in warning]


@pytest.mark.parametrize(
    ("manifest", "rule", "words"),
    [
        (example("voice"), {"max": {"memory": "2Gi"}}, "allows at most 2Gi of memory for a container"),
        (example("voice"), {"max": {"memory": "2Gi"}, "type": "Pod"}, "at most 2Gi of memory for a pod"),
        (example("voice"), {"min": {"cpu": "200m"}}, "at least 200m of cpu"),
        (one_stage(), {"max": {DISK: "5Gi"}}, "the weights alone take"),
        (one_stage(on="cpu"), {"max": {"memory": "5Gi"}}, "the weights alone take"),
        (
            one_stage(requests={"cpu": 1}, limits={"cpu": 4}),
            {"maxLimitRequestRatio": {"cpu": 2}},
            "at most 2 times the request",
        ),
        (
            pipeline(gateway={"resources": {"limits": {"memory": "64Gi"}}}),
            {"max": {"memory": "32Gi"}},
            "the container gateway requests 64Gi",
        ),
    ],
)
def test_a_pod_that_a_limit_range_rules_out_does_not_fit(manifest, rule, words):
    reasons = " ".join(plan(manifest, machine(), limit_range(**rule)).reasons)
    assert "The LimitRange tight" in reasons
    assert words in reasons
    elsewhere = limit_range(**rule) | {"metadata": {"name": "tight", "namespace": "other"}}
    assert plan(manifest, machine(), elsewhere).placed


def test_placement_counts_the_default_request_of_a_sidecar():
    manifest = one_stage(podTemplate={"spec": {"containers": [{"name": "proxy", "image": "proxy"}]}})
    assert plan(manifest, machine(cpu=4)).placed
    assert "of cpu free" in plan(manifest, machine(cpu=4), limit_range(defaultRequest={"cpu": 4})).reasons[0]


def test_a_quota_on_limits_gives_every_container_limits_and_counts_them():
    for container in containers(plan(cells(), machine(), resource_quota({"limits.memory": "1Ti"}))):
        assert amounts(container, "limits").keys() - {GPU} == {"memory"}
    assert "limits.cpu left" in plan(cells(), machine(), resource_quota({"limits.cpu": 4})).reasons[0]
    manifest = one_stage(podTemplate={"spec": {"containers": [{"name": "proxy", "image": "proxy"}]}})
    (reason,) = plan(manifest, machine(), resource_quota({"cpu": 100})).reasons
    assert "The ResourceQuota team requires requests.cpu, which the container proxy does not set" in reason


@pytest.mark.parametrize("seed", range(20))
def test_defaults_meet_any_limit_range_that_has_space_for_the_weights(seed):
    chance = random.Random(seed)
    low, high = sorted(chance.sample(range(1, 40_000), 2))
    ratio = chance.choice([1, 1.5, 7])
    rule = {"min": f"{low}Mi", "max": f"{high}Mi", "maxLimitRequestRatio": ratio}
    rule = {key: {"memory": value} for key, value in rule.items() if chance.random() < 0.7}
    scope = chance.choice(["Container", "Pod"])
    for container in containers(plan(cells(), machine(), limit_range(type=scope, **rule))):
        request, limit = amounts(container)["memory"], amounts(container, "limits").get("memory")
        assert "min" not in rule or request >= low << 20
        assert "max" not in rule or request <= limit <= high << 20
        assert "maxLimitRequestRatio" not in rule or 1 <= limit / request <= ratio


def test_the_operator_creates_no_pod_that_a_limit_range_rejects_and_names_it():
    simulation = Simulation(
        one_stage(requests={"memory": "3Gi"}), machine(), limit_range(max={"memory": "2Gi"})
    )
    assert simulation.settle() == []
    assert simulation.reason("Ready") == "CreateRefused"
    assert "The LimitRange tight allows at most 2Gi" in simulation.conditions["Ready"].message
    simulation.objects.pop()
    simulation.settle()
    assert simulation.reason("Ready") == "Serving"


def test_the_status_names_the_limit_range_that_rejects_the_gateway():
    manifest = pipeline(gateway={"resources": {"limits": {"memory": "64Gi"}}})
    simulation = Simulation(manifest, machine(), limit_range(max={"memory": "32Gi"}))
    simulation.step()
    assert simulation.reason("Ready") == "CreateRefused"
    assert "The LimitRange tight allows at most 32Gi" in simulation.conditions["Ready"].message


def test_a_new_limit_range_restarts_no_stage():
    simulation = settled(one_stage(requests={"memory": "3Gi"}), node("a", {GPU: 2}))
    before = simulation.uids
    simulation.objects.append(limit_range(max={"memory": "2Gi"}))
    simulation.settle()
    assert (simulation.uids, simulation.reason("Ready")) == (before, "Serving")


@pytest.mark.parametrize(
    ("limits", "words"),
    [({DISK: "2Gi"}, "2Gi of ephemeral-storage, and needs at least"), ({"memory": "512m"}, "512m of memory")],
)
def test_a_limit_of_the_user_s_that_cannot_work_is_warned_of(limits, words):
    def warnings(limits):
        manifest = one_stage("16G", limits=limits)
        manifest["spec"]["model"] = "example/model"
        return plan(manifest, machine()).warnings

    assert any(words in warning for warning in warnings(limits))
    assert not warnings({DISK: "20Gi", "memory": "8Gi"})
