"""The settings of each pod of a cell. The integration tests pass the same settings to vLLM-Omni itself."""

import pytest
import yaml

from omnistage_api import loader, presets
from omnistage_api.cells import plan
from omnistage_api.resolved import resolve
from omnistage_runtime.vllm_omni.launcher import commands
from tests.support.api import manifests
from tests.support.api.manifests import child, omni

APART = {"layout": "PerStage"}
TWICE = {"0": {"num_replicas": 2}, "1": {"num_replicas": 2}}


def members(manifest, platform="cuda"):
    spec = loader.parse(manifest).spec
    return plan.members(resolve(spec), "cell", "head", manifests.pods(spec, platform))


def flags(member, model="example/model"):
    found = commands.for_member(
        member, model=model, deploy_file="f", host="10.0.0.2", head_address="10.0.0.1"
    )
    return [dict(word.partition("=")[::2] for word in command.arguments[2:]) for command in found]


def test_one_pod_is_one_plain_server():
    (member,) = members(omni("qwen3_tts", servedModelName="--tts", startupTimeoutSeconds=99))
    (said,) = flags(member)
    assert not any("stage-id" in flag or "omni-" in flag for flag in said)
    assert said["--served-model-name"] == "--tts"
    assert (said["--stage-init-timeout"], said["--init-timeout"], said["--log-stats"]) == ("99", "99", "")
    assert (member.version, member.layout) == (
        "0.30.0",
        [("qwen3_tts", "llm_ar"), ("code2wav", "llm_generation")],
    )


def test_only_the_heads_first_command_serves():
    head, worker = members(omni())
    assert [("--port" in said, "--headless" in said) for said in flags(head)] == [(True, False)]
    assert [
        (said["--stage-id"], said["--omni-master-address"], said["--omni-replica-address"])
        for said in flags(worker)
    ] == [
        ("1", "10.0.0.1", "10.0.0.2"),
        ("2", "10.0.0.1", "10.0.0.2"),
    ]


def test_the_head_is_slow_to_drop_a_busy_replica():
    head, _ = members(omni())
    assert int(flags(head)[0]["--omni-heartbeat-timeout"]) > 30


def test_a_revision_goes_with_a_hub_id_and_not_with_a_folder():
    (member,) = members(omni("qwen3_tts", modelRevision="v2"))
    assert flags(member)[0]["--revision"] == "v2"
    assert "--revision" not in flags(member, "/models/snapshot")[0]


def test_each_stage_is_sized_by_the_entry_of_its_pod():
    fp8 = {"platform": "cuda", "deploy": {"quantization": "fp8", "session_mode": "duplex"}}
    for member in members(omni(stages=[{"name": "thinker", "accelerators": [fp8]}])):
        assert [stage.get("quantization") for stage in member.deploy["stages"]] == ["fp8", None, None]
        assert member.deploy.keys().isdisjoint({"quantization", "platforms", "base_config"})
        assert member.deploy["session_mode"] == "duplex"


def test_entries_that_disagree_about_the_whole_cell_are_reported():
    own = {"platform": "cuda", "deploy": {"model_runner": "v1", "dtype": "float16"}}
    spec = manifests.omni_spec("qwen3_tts", stages=[{"name": "code2wav", "accelerators": [own]}])
    assert plan.changes(resolve(spec), manifests.pods(spec))[1:] == [
        "Accelerator entries differ in model_runner, so the whole cell uses the head's value."
    ]


def test_a_platforms_runner_overrides_a_stages_own():
    manifest = child({"stage_id": 0, "model_runner": "v2"}, of="qwen3_tts")
    runners = [members(manifest, name)[0].deploy["stages"][0].get("model_runner") for name in ("cuda", "npu")]
    assert runners == ["v2", None]


def test_a_remote_stage_that_is_wider_than_the_head_has_its_executor_named():
    head, _ = members(child({"stage_id": 1, "devices": "1,2", "tensor_parallel_size": 2}))
    assert [stage.get("distributed_executor_backend") for stage in head.deploy["stages"]] == [
        None,
        "mp",
        None,
    ]


def test_on_one_claim_a_replica_that_waits_for_the_head_keeps_no_other_waiting():
    found = members(omni("qwen3_tts", stageOverrides=TWICE, placement={"layout": "SharedClaim"}))
    turns = [(member.stages[0].stage_id, member.stages[0].joins_late, member.after) for member in found]
    assert turns == [(0, False, None), (1, False, 0), (0, True, 3), (1, False, None)]


def test_single_pod_holds_every_replica():
    (member,) = members(omni("qwen3_tts", stageOverrides=TWICE, placement={"layout": "SinglePod"}))
    assert [(stage.replicas, stage.devices) for stage in member.stages] == [(2, [0, 1]), (2, [0, 1])]


def test_a_pipeline_that_the_catalogue_lacks_depends_on_no_version():
    deploy = {"stages": [{"stage_id": 0}, {"stage_id": 1, "ulysses_degree": 2}]}
    head, worker = members(omni("newer", runtime="vllm-omni", deploy=deploy))
    assert (head.version, head.layout, head.deploy["pipeline"]) == (None, None, "newer")
    assert (worker.devices, worker.deploy["stages"][1]["devices"]) == (2, "0,1")


def test_a_store_is_told_the_address_of_its_own_pod():
    extra = {"host": "127.0.0.1", "master": "mooncake:50051", "metadata_server": "http://mooncake/metadata"}
    store = {"connector_of_shared_memory": {"name": "MooncakeStoreConnector", "extra": extra}}
    head, _ = members(child(connectors=store))
    written = yaml.safe_load(commands.deploy_text(head, host="10.0.0.7"))["connectors"]
    assert {connector["extra"]["host"] for connector in written.values()} == {"10.0.0.7"}


def test_cells_that_share_an_address_can_move_the_connector():
    head, _ = members(omni("qwen3_tts", placement=APART))
    (written,) = yaml.safe_load(commands.deploy_text(head, host="::1", connector_port=7))[
        "connectors"
    ].values()
    assert (written["extra"]["host"], written["extra"]["zmq_port"]) == ("auto", 7)


@pytest.mark.parametrize(
    ("name", "vllm_omni_s", "sampling"),
    [
        (
            "t2i",
            "hunyuan_image_3_moe",
            [{"temperature": 0}, {"num_inference_steps": 50, "guidance_scale": 2.5}],
        ),
        (
            "it2i",
            "hunyuan_image_3_moe",
            [{"temperature": 0.6, "top_p": 0.95, "top_k": 1024}, {"guidance_scale": 2.5}],
        ),
        ("dit_only", "hunyuan_image3_dit", [{"guidance_scale": 2.5, "seed": 42}]),
        ("i2t", "hunyuan_image3_ar", [{"temperature": 0}]),
        ("t2t", "hunyuan_image3_ar", [{"temperature": 0}]),
    ],
)
def test_a_preset_is_vllm_omni_s_pipeline_with_its_own_sampling(name, vllm_omni_s, sampling):
    deploy = members(omni(f"hunyuan_image3_{name}"))[0].deploy
    assert deploy["pipeline"] == vllm_omni_s
    for stage, expected in zip(deploy["stages"], sampling, strict=True):
        assert expected.items() <= stage["default_sampling_params"].items()


def test_the_users_sampling_overrides_a_presets():
    stages = [{"stage_id": 0, "default_sampling_params": {"top_k": 5}}]
    deploy = {"base_config": "hunyuan_image_3_moe.yaml", "pipeline": "hunyuan_image_3_moe", "stages": stages}
    sampling = resolve(manifests.omni_spec("hunyuan_image3_it2i", deploy=deploy)).sizing().stages[0].sampling
    assert (sampling["top_k"], sampling["temperature"], sampling["max_tokens"]) == (5, 0.6, 8192)
    assert presets.ALL["hunyuan_image3_it2i"].sampling[0]["top_k"] == 1024
