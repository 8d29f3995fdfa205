"""Deploy values that vLLM-Omni accepts, and that Omnistage rejects or warns of."""

import pytest

from omnistage_api import catalogue
from tests.support.api import manifests
from tests.support.api.manifests import child, omni

FIRST = "spec.deploy.stages[0]"
HUNYUAN, H3 = "hunyuan_image_3_moe", "minimax_h3_disaggregated"


def on(manifest, *entries):
    return manifest | {"spec": manifest["spec"] | {"placement": {"accelerators": list(entries)}}}


def dit(**sizes):
    return child({"stage_id": 1, "parallel_config": sizes}, of=H3)


def overlay(*stages, platform="musa"):
    return child(platforms={platform: {"stages": list(stages)}})


def inline(**keys):
    stage = {"stage_id": 0, "model_stage": "dit", "execution_type": "diffusion"}
    stage |= {"final_output": True, "final_output_type": "image"} | keys
    return omni(None, runtime="vllm-omni", topology={"stages": [stage]})


REFUSALS = [
    (inline(model="other/model"), "spec.topology.stages[0].model", "entry in spec.deploy.stages"),
    (
        inline(sampling_constraints={"seed": 1}),
        "spec.topology.stages[0].sampling_constraints",
        "default_sampling",
    ),
    (omni("qwen3-tts"), "spec.pipeline", "did you mean 'qwen3_tts'?"),
    (omni("hunyuan_image3_t2ii"), "spec.pipeline", "did you mean 'hunyuan_image3_t2i'?"),
    (child(base_config="deploy/qwen3_tts.yaml"), "spec.deploy.base_config", "did you mean 'qwen3_tts.yaml'?"),
    (child(pipeline="bagel"), "spec.deploy.pipeline", "make the two agree"),
    (child(stage_args=[]), "spec.deploy.stage_args", "convert it with `omnistage import`"),
    (child({"stage_id": 3}), f"{FIRST}.stage_id", "use 0 to 2"),
    (omni(stageOverrides={"3": {}}), "spec.stageOverrides.3", "use 0 to 2"),
    (omni(stageOverrides={"talker": {}}), "spec.stageOverrides.talker", "use the stage's id"),
    (
        omni(stageOverrides={"1": {"input_connectors": {}}}),
        "spec.stageOverrides.1.input_connectors",
        "cannot be",
    ),
    (omni(stageOverrides={"0": {"tensor_parallel_size": 2}}), "spec.stageOverrides.0.devices", "need 2"),
    (
        omni(None, runtime="vllm-omni", deploy={"stages": [{"stage_id": 1}]}),
        "spec.deploy.stages",
        "add stage_id 0",
    ),
    (
        child({"stage_id": 1, "input_connectors": {"from_stage_0": "connector_of_shared_memry"}}),
        f"{FIRST}.input_connectors.from_stage_0",
        "did you mean 'connector_of_shared_memory'?",
    ),
    (
        child({"stage_id": 0, "output_connectors": {"to_stage_1": {"name": "NixlConnector"}}}),
        f"{FIRST}.output_connectors.to_stage_1",
        "the edge's other end names another connector",
    ),
    (child({"stage_id": 0, "devices": "0,2"}), f"{FIRST}.devices", "lists 2, but the parallel sizes need 1"),
    (child({"stage_id": 1, "num_replicas": 2}), f"{FIRST}.devices", "list 2, or number them from 0"),
    (child({"stage_id": 1, "devices": "0"}), "spec.deploy.stages", "thinker and talker take 1.5 of one"),
    (child({"stage_id": 1, "async_chunk": False}), "spec.deploy.stages", "give both ends the same"),
    (child({"stage_id": 0, "engine_args": {"devices": "0"}}), f"{FIRST}.engine_args.devices", "move it up"),
    (child({"stage_id": 0, "runtime": {"num_replicas": 999}}), f"{FIRST}.runtime.num_replicas", "256"),
    (omni("bagel", deploy={"dtype": "auto"}), "spec.deploy", "set async_chunk: false"),
    (
        child({"stage_id": 0, "devices": "4,5,6", "tensor_parallel_size": 3}, of=HUNYUAN),
        "spec.deploy.stages",
        "one tensor_parallel_size must divide the other, which 3 and 2 do not",
    ),
    (dit(ulysses_degree="4"), f"{FIRST}.parallel_config.ulysses_degree", "remove the quotes"),
    (dit(ulysses_degree=4, cfg_parallel_size=2), f"{FIRST}.devices", "need 8"),
    (dit(ulysses_degree=1024, ring_degree=1024), "spec.deploy.stages", "more than 4,096 devices"),
    (on(child(model_runner="v2"), {"platform": "npu"}), "spec.deploy", "no model_runner v2 on this platform"),
    (
        on(
            omni(),
            {"platform": "npu"},
            {"platform": "cuda", "deploy": {"stages": [{"stage_id": 0, "devices": "0,2"}]}},
        ),
        "spec.placement.accelerators[1].deploy.stages[0].devices",
        "lists 2",
    ),
    (
        on(omni(), {"platform": "npu", "deploy": {"base_config": "bagel.yaml"}}),
        "spec.placement.accelerators[0].deploy.base_config",
        "cannot vary by accelerator",
    ),
]

OVERLAID = "spec.deploy.platforms.musa.stages[0]"
WARNINGS = [
    (child(async_chunkk=False), "spec.deploy.async_chunkk", "did you mean 'async_chunk'?"),
    (child(platforms={"npu": {"dtype": "half"}}), "spec.deploy.platforms.npu.dtype", "ignores it here"),
    (child({"stage_id": 0, "max_num_seqz": 1}), f"{FIRST}.max_num_seqz", "did you mean 'max_num_seqs'?"),
    (omni(stageOverrides={"0": {"brand_new": 1}}), "spec.stageOverrides.0.brand_new", "passed to the engine"),
    (
        child({"stage_id": 0, "runtime": {"max_batch_size": 1}}),
        f"{FIRST}.runtime.max_batch_size",
        "max_num_seqs",
    ),
    (child(connectors={"c": {"name": "NixConnector"}}), "spec.deploy.connectors.c.name", "'NixlConnector'?"),
    (child(duplex_session={"max_session": 2}), "spec.deploy.duplex_session.max_session", "'max_sessions'?"),
    (child(edges=[{"from": 2, "to": 3}]), "spec.deploy.edges[0]", "no such edge"),
    (omni(deploy={"stages": [{"stage_id": 1}]}), "spec.deploy", "add base_config: qwen3_omni_moe.yaml"),
    (omni(None, runtime="vllm-omni"), "spec.deploy", "one stage on one device"),
    (
        omni("qwen4_tts", runtime="vllm-omni", deploy={"stages": [{"stage_id": 0}]}),
        "spec.pipeline",
        "'qwen3_tts'?",
    ),
    (child({"stage_id": 2, "max_num_seqs": 65}), f"{FIRST}.max_num_seqs", "talker sends it only 64"),
    (
        child({"stage_id": 1, "gpu_memory_utilization": 0.95}, of="qwen3_tts"),
        "spec.deploy.stages",
        "take 1.25",
    ),
    (child({"stage_id": 1, "gpu_memory_utilization": 0.5}), f"{FIRST}.gpu_memory_utilization", "on npu, the"),
    (
        child({"stage_id": 1, "tensor_parallel_size": 4}, of=H3),
        f"{FIRST}.tensor_parallel_size",
        "set it there",
    ),
    (child({"stage_id": 0, "final_output": False}), f"{FIRST}.final_output", "the topology decides"),
    (
        child({"stage_id": 0, "default_sampling_params": {"detokenize": False}}),
        f"{FIRST}.default_sampling_params.detokenize",
        "the topology fixes it at True",
    ),
    (
        child({"stage_id": 0, "omni_kv_config": {}}, {"stage_id": 1}, of=HUNYUAN),
        "spec.deploy.stages[1].omni_kv_config",
        "AR never sends",
    ),
    (child({"stage_id": 0, "env": {"A": "${oc.env:B}"}}), f"{FIRST}.env.A", "is used as written"),
    (overlay({"stage_id": 0, "devices": "0,1"}), f"{OVERLAID}.devices", "It cannot run on musa"),
    (overlay(), "spec.deploy.platforms.musa.stages", "an overlay cannot drop stages"),
    (
        child(of=H3, platforms={"musa": {"stages": [{"stage_id": 1, "devices": "0,1,2,3"}]}}),
        f"{OVERLAID}.devices",
        "An overlay cannot drop a stage",
    ),
    (
        overlay({"stage_id": 1, "input_connectors": {}}),
        f"{OVERLAID}.input_connectors",
        "no effect in an overlay",
    ),
    (
        overlay({"stage_id": 1, "engine_args": {}, "devices": "2"}),
        f"{OVERLAID}.devices",
        "beside engine_args",
    ),
    (
        omni("pi0", deploy={"platforms": {"musa": {"stages": [{"stage_id": 0}]}}}),
        OVERLAID,
        "until deploy.stages has an entry",
    ),
    (manifests.full({f"{FIRST}.max_model_length": 1}), f"{FIRST}.max_model_length", "'max_model_len'?"),
]


@pytest.mark.parametrize(("manifest", "path", "remedy"), REFUSALS, ids=[row[2] for row in REFUSALS])
def test_what_cannot_run_is_rejected(manifest, path, remedy):
    assert remedy in manifests.problems(manifest)[path]


@pytest.mark.parametrize(("manifest", "path", "remedy"), WARNINGS, ids=[row[2] for row in WARNINGS])
def test_what_can_run_gets_one_warning(manifest, path, remedy):
    found = manifests.warnings(manifest)
    assert list(found) == [path]
    assert remedy in found[path]


def test_the_shipped_files_are_accepted_with_few_warnings():
    pasted = {
        name: omni(pipeline, deploy=values) for name, (pipeline, values) in catalogue.current().files.items()
    }
    assert all(
        path.endswith("HCCL_IF_BASE_PORT") for path in manifests.problems(pasted.pop("glm_image.yaml"))
    )
    assert [name for name, manifest in pasted.items() if manifests.warnings(manifest)] == [
        "aura_omni.yaml",
        "joyai_vl_interaction.yaml",
        "minicpmo_4_5_3gpu_stage1_replicas.yaml",
        "minicpmo_4_5_4gpu_stage1_replicas.yaml",
        "minicpmo_4_5_8x4090_stage1_replicas.yaml",
        "qwen3_omni_moe.yaml",
        "qwen3_tts_forced_aligner.yaml",
    ]


def test_a_stage_that_clients_enter_may_batch_more_than_its_input_stage():
    edits = {"spec.deploy.stages[1].max_num_seqs": 4, "spec.deploy.stages[2].max_num_seqs": 64}
    assert manifests.warnings(manifests.full(edits)) == {}


def test_only_so_many_entries_may_carry_deploy_values():
    entries = [{"platform": "cuda", "deploy": {"dtype": "half"}}] * 6
    stages = [{"name": name, "accelerators": entries} for name in ("thinker", "talker", "code2wav")]
    assert "at most 16" in manifests.problems(omni(stages=stages))["spec.stages[2].accelerators[4].deploy"]
