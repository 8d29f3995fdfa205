"""Deploy files that use what upstream's own do not: containers, rarer parallelism, and overrides."""

import random

_LLM_KEYS = {
    "max_num_seqs": (2, 4),
    "dtype": ("float16", "float32"),
    "enforce_eager": (True, False, None),
    "block_size": (16, 32, None),
    "hf_overrides": ({"a": {"b": 1}}, {"a": {"c": 2}, "d": 3}),
    "compilation_config": ({"mode": 0}, {"custom_ops": ["all"]}),
    "subtalker_sampling_params": ({"top_k": 3}, {"nested": {"a": 1}}, {"nested": {"b": 2}}),
}
_OWN_KEYS = {
    "env": ({"A": "1"}, {"B": "2"}),
    "default_sampling_params": (
        {"stop_token_ids": [7], "detokenize": True},
        {"extra_args": {"a": 1}},
        {"extra_args": {"b": 2}},
    ),
}

PARALLEL_SIZES = [
    {"ulysses_degree": 2, "ring_degree": 2, "cfg_parallel_size": 2},
    {"allgather_degree": 4, "vae_patch_parallel_size": 4, "text_encoder_tp_size": 2},
    {"tensor_parallel_size": 2, "pipeline_parallel_size": 2, "data_parallel_size": 2},
    {"use_hsdp": True, "hsdp_shard_size": 4, "hsdp_replicate_size": 2},
    {"use_hsdp": True, "ulysses_degree": 4, "hsdp_replicate_size": 2},
    {"use_hsdp": True},
    {"use_hsdp": True, "hsdp_shard_size": 2, "tensor_parallel_size": 2},
    {"use_hsdp": True, "hsdp_shard_size": 2, "ulysses_degree": 4},
    {"allgather_degree": 2, "ring_degree": 2},
    {"sequence_parallel_size": 2},
]


def layered(count):
    """Children of qwen3_tts.yaml, each with stage overrides, that set the same few keys in every place."""
    chance = random.Random(1)

    def some(keys):
        return {key: chance.choice(values) for key, values in keys.items() if chance.random() < 0.4}

    def entry(stage_id):
        containers = {
            name: some(_LLM_KEYS) for name in ("engine_args", "engine_extras") if chance.random() < 0.4
        }
        runtime = {"runtime": {"env": {"C": "3"}}} if "engine_args" in containers else {}
        return {"stage_id": stage_id} | some(_LLM_KEYS) | some(_OWN_KEYS) | containers | runtime

    for _ in range(count):
        overlays = {"npu": {"stages": [entry(0), entry(1)]}}
        values = {"dtype": "bfloat16", "stages": [entry(0), entry(1)], "platforms": overlays}
        yield values, {"0": some(_LLM_KEYS)}
