"""What a manifest may say about the native runtime's connectors, and what `plan` makes of it."""

import pytest

from omnistage_api import loader
from omnistage_api.contract import native_connectors
from omnistage_api.contract.native_connectors import MOONCAKE, NIXL, SHARED_MEMORY, TCP
from omnistage_api.resolved import resolve
from tests.support.api import manifests
from tests.support.objects import GPU, node, pipeline
from tests.support.operator.simulated_cluster import plan

AT = "spec.deploy.connectors.edge"


def wired(name, extra=None, sizing=None, count=2, **spec):
    sizing = sizing or {}
    sizing[1] = sizing.get(1, {}) | {"input_connectors": {"from_stage_0": "edge"}}
    connectors = {"edge": {"name": name, "extra": extra or {}}}
    return pipeline(count=count, sizing=sizing, deploy={"connectors": connectors}, **spec)


@pytest.mark.parametrize(
    ("written", "resource", "protocol"),
    [({}, None, "tcp"), ({}, "rdma/hca", "rdma"), ({"protocol": "tcp"}, "rdma/hca", "tcp")],
)
def test_vllm_omni_s_keys_are_accepted_and_the_rest_go_to_the_engine(written, resource, protocol):
    extra = {
        "host": "auto",
        "memory_pool_size": 1 << 30,
        "device_name": "",
        "codec_chunk_frames": 5,
    } | written
    manifest = wired(MOONCAKE, extra, rdmaResource=resource)
    receiver = resolve(loader.parse(manifest).spec).graph.stages[1]
    assert receiver.connector(0).settings == {"protocol": protocol, "device_name": ""}
    assert receiver.edge == {"codec_chunk_frames": 5}
    assert manifests.warnings(manifest).keys() == {f"{AT}.extra.host", f"{AT}.extra.memory_pool_size"}


@pytest.mark.parametrize(("name", "vllm_omni_s"), [(SHARED_MEMORY, True), (TCP, False), (None, False)])
def test_a_key_either_reaches_the_engine_or_is_said_to_have_no_effect(name, vllm_omni_s):
    extra = {"codec_streaming": True, "connector_get_sleep_s": 0.01, "shm_threshold_bytes": 1, "role": "a"}
    manifest = wired(name, extra | {"codec_chunk_frames": 25})
    edge = resolve(loader.parse(manifest).spec).graph.stages[1].edge
    assert edge == ({} if vllm_omni_s else extra) | {"codec_chunk_frames": 25}
    assert manifests.warnings(manifest).keys() == {f"{AT}.extra.{key}" for key in extra.keys() - edge.keys()}


@pytest.mark.parametrize(
    ("name", "extra", "field", "message"),
    [
        ("MooncakeStoreConnector", {}, "name", f"use one of: {SHARED_MEMORY}, {TCP}, {MOONCAKE}, {NIXL}"),
        ("NIXLConnector", {}, "name", "did you mean 'NixlConnector'?"),
        (MOONCAKE, {"protocol": ["rdma"]}, "extra.protocol", "use tcp or rdma"),
        (MOONCAKE, {"device_name": ["a"]}, "extra.device_name", "in one string"),
        (NIXL, {"backends": ["GDS"]}, "extra.backends", "only [UCX]"),
    ],
)
def test_a_connector_that_cannot_work_is_rejected(name, extra, field, message):
    assert message in manifests.problems(wired(name, extra))[f"{AT}.{field}"]


@pytest.mark.parametrize(
    ("manifest", "path", "message"),
    [
        (wired(NIXL, {"protcol": "tcp"}), f"{AT}.extra.protcol", "did you mean 'protocol'?"),
        (wired(TCP, {"protocol": "rdma"}), f"{AT}.extra.protocol", "not a setting of this connector"),
        (wired(NIXL, {"protocol": "rdma"}), f"{AT}.extra.protocol", "set spec.rdmaResource"),
        (wired(NIXL, {"device_name": "mlx5_0:1"}), f"{AT}.extra.device_name", "no effect over TCP"),
        (wired(TCP, rdmaResource="rdma/hca"), "spec.rdmaResource", "no connector uses it"),
    ],
)
def test_a_setting_that_does_nothing_is_warned_of(manifest, path, message):
    assert message in manifests.warnings(manifest)[path]


@pytest.mark.parametrize(
    ("layout", "devices", "fits"),
    [("ByDevice", 0, True), ("ByDevice", 1, False), ("PerStage", 0, False), ("SinglePod", 1, True)],
)
def test_shared_memory_by_name_is_placed_only_within_one_pod(layout, devices, fits):
    sizing = {0: {"devices": 0}, 1: {"devices": devices}}
    result = plan(wired(SHARED_MEMORY, sizing=sizing, placement={"layout": layout}), node("a", {GPU: 2}))
    assert len(result.pods) == fits
    assert (
        any(
            f"runs between pods, which {native_connectors.SHARED_MEMORY}" in reason
            for reason in result.reasons
        )
        != fits
    )


def test_only_the_ends_of_an_rdma_edge_take_a_device():
    pods = plan(wired(NIXL, count=3, rdmaResource="rdma/hca"), node("a", {GPU: 3, "rdma/hca": 2})).pods
    limits = [pod.body["spec"]["containers"][0]["resources"]["limits"] for pod in pods]
    assert [limit.get("rdma/hca") for limit in limits] == ["1", "1", None]
