"""Which connector each edge of a cell gets, and which splits into pods are rejected."""

import pytest

from omnistage_api import loader
from omnistage_api.cells import plan
from omnistage_api.resolved import resolve
from tests.support.api import manifests
from tests.support.api.manifests import child, omni

OURS, SHM, NIXL = "OmnistageConnector", "SharedMemoryConnector", "NixlConnector"
MOONCAKE, STORE, MORI = (
    "MooncakeTransferEngineConnector",
    "MooncakeStoreConnector",
    "MoriTransferEngineConnector",
)
TTS, HUNYUAN, H3 = "qwen3_tts", "hunyuan_image_3_moe", "minimax_h3_disaggregated"
RDMA = {"stages": [{"name": "dit", "resources": {"limits": {"rdma/hca": 1}}}]}


def edited(manifest, layout=None, **fields):
    return manifest | {"spec": manifest["spec"] | {"placement": {"layout": layout}} | fields}


def using(name, of=TTS, **extra):
    """With another class behind the alias that the pipeline's file uses."""
    alias = "shared_memory_connector" if of == H3 else "connector_of_shared_memory"
    return child(of=of, connectors={alias: {"name": name, "extra": extra}})


def on_file(pipeline, name):
    return omni(pipeline, deploy={"base_config": name})


def unknown(*wired):
    stages = [{"stage_id": n} for n in range(4)]
    for n in wired:
        stages[n]["output_connectors"] = {f"to_stage_{n + 1}": {"name": SHM}}
    return omni(None, runtime="vllm-omni", deploy={"stages": stages})


def planned(manifest):
    """The cell's connectors by edge, its changes, and its size."""
    spec = loader.parse(manifest).spec
    pods = manifests.pods(spec)
    head, *others = plan.members(resolve(spec), "cell", "head", pods)
    connectors = head.deploy.get("connectors", {})
    assert all(member.deploy["connectors"] == connectors for member in others if connectors)
    by_edge = {alias.removeprefix("edge_"): connector for alias, connector in connectors.items()}
    return by_edge, " ".join(plan.changes(resolve(spec), pods)), head.size


CHOICES = {
    "one pod": (omni(TTS), {"0_1": SHM}, ""),
    "two pods": (edited(omni(TTS), "PerStage"), {"0_1": OURS}, "it runs between pods"),
    "one claim": (edited(omni(TTS), "SharedClaim"), {"0_1": OURS}, "it runs between pods"),
    "copies of one pod": (
        omni(TTS, stageOverrides={"0": {"num_replicas": 2}, "1": {"num_replicas": 2}}),
        {"0_1": OURS},
        "it runs between pods",
    ),
    "a middle stage": (omni(), {"0_1": OURS, "1_2": OURS}, "receives and sends through one connector"),
    "unwired payloads": (
        edited(omni("qwen2_5_omni"), "PerStage"),
        {"0_1": OURS, "1_2": OURS},
        "between pods",
    ),
    "edges through the head": (edited(omni("aura_omni"), "PerStage"), {"2_3": OURS}, "between pods"),
    "only the head": (edited(omni("glm_image"), "PerStage"), {}, ""),
    "unknown and unwired": (unknown(), {"0_1": OURS, "1_2": OURS, "2_3": OURS}, "between pods"),
    "unknown and partly wired": (unknown(1), {"1_2": OURS, "2_3": OURS}, "between pods"),
    "inherited RDMA": (omni(HUNYUAN), {"0_1": OURS}, f"in place of {MOONCAKE}"),
    "inherited RDMA in one pod": (edited(omni(HUNYUAN), "SinglePod"), {"0_1": SHM}, "inside one pod"),
    "a file for NIXL": (on_file(H3, f"{H3}_nixl.yaml"), {"0_1": NIXL}, ""),
    "NIXL in one pod": (using(NIXL), {"0_1": NIXL}, "keeps NixlConnector, with host: auto, zmq_port: 10000."),
    "NIXL on one side": (
        child({"stage_id": 2, "input_connectors": {"from_stage_1": {"name": NIXL}}}),
        {"0_1": NIXL, "1_2": NIXL},
        "from thinker to talker uses NixlConnector",
    ),
    "a plugin's": (edited(using("Theirs"), "PerStage"), {"0_1": "Theirs"}, ""),
    "unfit in one pod": (edited(using(MOONCAKE, H3), "SinglePod"), {"0_1": SHM}, "cannot carry a payload"),
    "RDMA at one end": (omni(HUNYUAN, **RDMA), {"0_1": MOONCAKE}, "The pod of AR has no RDMA device"),
    "idle RDMA": (omni(TTS, rdmaResource="rdma/hca"), {"0_1": SHM}, "No edge uses rdmaResource"),
}


@pytest.mark.parametrize(("manifest", "names", "change"), CHOICES.values(), ids=CHOICES)
def test_connectors_follow_placement(manifest, names, change):
    connectors, changes, _ = planned(manifest)
    assert {edge: connector["name"] for edge, connector in connectors.items()} == names
    assert change in changes if change else changes == ""


def test_each_edge_keeps_the_models_settings_and_loses_its_old_transports():
    first = {"name": SHM, "extra": {"codec_chunk_frames": 7, "role": "sender"}}
    connectors, _, _ = planned(child({"stage_id": 1, "input_connectors": {"from_stage_0": first}}))
    assert connectors["0_1"]["extra"] == {"host": "auto", "zmq_port": 10000, "codec_chunk_frames": 7}
    assert connectors["1_2"]["extra"]["codec_chunk_frames"] == 25
    assert planned(omni(HUNYUAN))[0]["0_1"]["extra"] == {"host": "auto", "zmq_port": 10000}


_TOUCHED = {"connectors": {"rdma_connector": {"extra": {"memory_pool_size": 1}}}}
_WIRED = {"stage_id": 1, "input_connectors": {"from_stage_0": "rdma_connector"}}
_ON_ENTRY = {"stages": [{"name": "dit", "accelerators": [{"platform": "cuda", "deploy": _TOUCHED}]}]}


@pytest.mark.parametrize(
    ("manifest", "protocol"),
    [
        (omni(HUNYUAN, rdmaResource="example.com/hca"), "rdma"),
        (omni(HUNYUAN, **RDMA), "rdma"),
        (child(of=HUNYUAN, **_TOUCHED), "tcp"),
        (child(_WIRED, of="bagel"), "tcp"),
        (omni(HUNYUAN, **_ON_ENTRY), "tcp"),
        (edited(using(MOONCAKE, protocol="tcp"), rdmaResource="rdma/hca"), "rdma"),
    ],
)
def test_a_users_mooncake_is_kept_on_rdma_only_with_its_resource(manifest, protocol):
    (connector,) = planned(manifest)[0].values()
    assert (connector["name"], connector["extra"]["protocol"]) == (MOONCAKE, protocol)


@pytest.mark.parametrize("host", ["127.0.0.1", "10.1.2.3", "${oc.env:POD_IP}"])
def test_a_written_address_is_replaced_by_each_pods_own(host):
    connectors, changes, _ = planned(
        edited(using(NIXL, host=host, sender_host=host, zmq_port=7000), "PerStage")
    )
    assert connectors["0_1"]["extra"].items() >= {"host": "auto", "zmq_port": 7000}.items()
    assert "sender_host" not in connectors["0_1"]["extra"]
    assert (
        changes == "The edge from qwen3_tts to code2wav keeps NixlConnector, with host: auto, no sender_host."
    )


_ON_TWO = {"1": {"devices": "1"}}
_MIXED = [
    {"stage_id": 1, "input_connectors": {"from_stage_0": {"name": NIXL}}},
    {"stage_id": 2, "input_connectors": {"from_stage_1": {"name": STORE}}},
]
SPLITS = {
    "a middle stage": (using(MOONCAKE, "qwen3_omni_moe"), "cannot do both"),
    "two classes": (child(*_MIXED), f"its edges name {STORE} and {NIXL}"),
    "a payload": (using(MOONCAKE, H3), "cannot carry a payload into a diffusion stage"),
    "native KV": (
        on_file(HUNYUAN, "hunyuan-image-3-mooncakeconnector.yaml"),
        "sets up kv_transfer_config only",
    ),
    "a store on loopback": (
        edited(
            using(STORE, master="mooncake:1", metadata_server="http://127.0.0.1:2/x"), stageOverrides=_ON_TWO
        ),
        "the metadata_server of MooncakeStoreConnector is on loopback",
    ),
    "XGMI": (edited(using(MORI, backend_type="xgmi"), stageOverrides=_ON_TWO), "only the devices of one pod"),
    "Mori with no RDMA": (edited(using(MORI), stageOverrides=_ON_TWO), "has no TCP mode"),
    "data parallel senders": (
        omni(TTS, stageOverrides={"0": {"devices": "1,2", "data_parallel_size": 2}}),
        "would share a port",
    ),
    "too few ports": (
        edited(
            using(NIXL, zmq_port=50051), stageOverrides={"0": {"num_replicas": 16}, "1": {"devices": "99"}}
        ),
        "ports for 15 replicas",
    ),
    "uploaded files": (
        omni("wan2_2_ti2v", deploy={"stages": [{"stage_id": 0, "num_replicas": 2}]}),
        "cannot read the files that are uploaded to the head",
    ),
}


@pytest.mark.parametrize(("manifest", "reason"), SPLITS.values(), ids=SPLITS)
def test_a_split_that_cannot_work_is_rejected_if_asked_for_and_else_becomes_one_pod(manifest, reason):
    (message,) = manifests.problems(edited(manifest, "ByDevice")).values()
    assert reason in message
    assert message.endswith(", or set layout: SinglePod")
    _, changes, size = planned(manifest)
    assert size == 1
    assert changes.startswith("All stages run in one pod, since ")
    assert reason in changes


def test_a_stage_with_its_own_accelerators_has_no_one_pod_to_fall_back_on():
    apart = edited(using(MOONCAKE, H3), stages=[{"name": "dit", "accelerators": [{"platform": "cuda"}]}])
    (message,) = manifests.problems(apart).values()
    assert message.endswith("name only NixlConnector, or no network connector")
