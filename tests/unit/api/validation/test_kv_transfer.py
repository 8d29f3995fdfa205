"""The KV transfer settings that are rejected, as edits of deploy/prefill-decode.yaml."""

import pytest

from omnistage_api import loader
from omnistage_api.resolved import resolve
from omnistage_api.validation import spec_warnings
from tests.support.api import manifests
from tests.support.kv_transfer import pair

SENDER, RECEIVER = "spec.deploy.stages[0]", "spec.deploy.stages[1]"
CRITERIA = f"{SENDER}.omni_kv_config.kv_transfer_criteria"
FIRST, SECOND = "spec.topology.stages[0]", "spec.topology.stages[1]"
ON_CUDA = {"spec.placement.accelerators": [{"platform": "cuda"}]}


def edited(edits):
    manifest = pair.manifest()
    for path, value in edits.items():
        steps = path.replace("[", ".").replace("]", "").split(".")
        manifests.put(manifest, [int(step) if step.isdigit() else step for step in steps], value)
    return manifest


def own_entry(**keys):
    return [{"platform": "cuda", "deploy": {"stages": [keys]}}]


@pytest.mark.parametrize(
    ("edits", "path", "words"),
    [
        ({f"{SENDER}.omni_kv_config.need_sent_cache": True}, None, "did you mean 'need_send_cache'"),
        ({f"{RECEIVER}.omni_kv_config.recv_timeout": 0}, None, "greater than 0"),
        ({f"{RECEIVER}.omni_kv_config.recv_timeout": 120}, None, "less than or equal to 100"),
        ({f"{RECEIVER}.omni_kv_config.need_recv_cache": "yes"}, None, "boolean"),
        ({f"{CRITERIA}.type": "decode_finished"}, None, "'prefill_finished' or 'special_token'"),
        ({f"{CRITERIA}.type": "special_token"}, f"{CRITERIA}.token_id", "together"),
        ({f"{CRITERIA}.token_id": 5}, None, "together"),
        ({f"{CRITERIA}.stop_after_transfer": False}, None, "the next stage finishes the response"),
        ({f"{RECEIVER}.omni_kv_config.kv_transfer_criteria": {"type": "prefill_finished"}}, None, "move it"),
        ({f"{RECEIVER}.omni_kv_config.need_send_cache": True}, f"{RECEIVER}.omni_kv_config", "both"),
        ({f"{RECEIVER}.omni_kv_config": {}}, f"{SENDER}.omni_kv_config", "with need_recv_cache"),
        ({f"{SENDER}.omni_kv_config": {}}, f"{RECEIVER}.omni_kv_config", "with need_send_cache"),
        ({f"{FIRST}.input_type": "audio"}, f"{SENDER}.omni_kv_config", "input_type: messages"),
        ({f"{SENDER}.pipeline_parallel_size": 2}, None, "cannot be combined"),
        ({f"{RECEIVER}.speculative_config": {"method": "ngram"}}, None, "cannot be combined"),
        ({f"{RECEIVER}.distributed_executor_backend": "ray"}, None, "use mp or uni"),
        ({f"{RECEIVER}.tensor_parallel_size": 2} | ON_CUDA, None, "with 1; make the two equal"),
        ({f"{RECEIVER}.dtype": "bfloat16"}, None, "with float32; make the two equal"),
        ({f"{RECEIVER}.max_model_len": 2048}, None, "with 1024; make the two equal"),
        ({f"{SECOND}.model": "other/model"}, None, "only the model that made it"),
        ({f"{SECOND}.custom_process_input_func": "own.build"}, None, "prefill makes the prompt"),
        ({f"{FIRST}.async_chunk_process_next_stage_input_func": "own.cut"}, None, "through no processor"),
        (
            {"spec.deploy.platforms": {"npu": {"stages": [{"stage_id": 1, "omni_kv_config": {}}]}}},
            "spec.deploy.platforms.npu.stages[0].omni_kv_config",
            "cannot vary by platform",
        ),
    ],
)
def test_what_cannot_work_is_rejected_at_its_field(edits, path, words):
    assert words in manifests.problems(edited(edits))[path or next(iter(edits))]


def test_the_sender_cannot_be_where_a_chat_ends():
    final = {f"{FIRST}.final_output": True, f"{FIRST}.final_output_type": "text"}
    assert manifests.problems(edited(final)).keys() & {f"{FIRST}.final_output", SECOND}


@pytest.mark.parametrize(
    "edits",
    [
        {},
        {CRITERIA: manifests.REMOVED},
        {CRITERIA: {"type": "special_token", "token_id": 2, "stop_after_transfer": True}},
        {f"{RECEIVER}.dtype": "auto", f"{RECEIVER}.block_size": 64},
        {f"{RECEIVER}.dtype": "float"},
        {f"spec.stages[{n}].accelerators": own_entry(stage_id=n, tensor_parallel_size=2) for n in (0, 1)},
    ],
)
def test_what_may_work_is_accepted_without_a_warning(edits):
    assert spec_warnings.warnings(resolve(loader.parse(edited(edits)).spec)) == []
