"""Plain mistakes, and what the API server and the loader each say about them."""

from typing import NamedTuple

from tests.support.api.manifests import REMOVED, full

TOPOLOGY = "spec.topology.stages"
DEPLOY = "spec.deploy.stages"
OVERLAY = "spec.deploy.platforms.npu.stages"


class Mistake(NamedTuple):
    edits: dict
    at_apply: tuple[str, str]
    """The path that the API server names, and its remedy."""
    on_load: tuple[str, str]
    """The path that the loader names, and its remedy."""


_STAGES = full()["spec"]["topology"]["stages"]

MISTAKES = {
    "a pipeline and a topology": Mistake(
        {"spec.pipeline": "qwen3_tts", "spec.runtime": REMOVED},
        ("spec.pipeline", "set pipeline or topology, not both"),
        ("spec.pipeline", "not both"),
    ),
    "neither a pipeline nor a topology": Mistake(
        {"spec.topology": REMOVED},
        ("spec.pipeline", "or write a topology, or set runtime: vllm-omni"),
        ("spec.pipeline", "name a pipeline that `omnistage catalog` lists"),
    ),
    "a catalogue pipeline on the native runtime": Mistake(
        {"spec.topology": REMOVED, "spec.pipeline": "qwen3_tts"},
        ("spec.runtime", "remove runtime, or write a topology"),
        ("spec.runtime", "run on vllm-omni"),
    ),
    "a native pipeline that is autoscaled as a whole": Mistake(
        {"spec.autoscaling": {"maxReplicas": 2}},
        ("spec.autoscaling", "set it on the entries of spec.stages"),
        ("spec.autoscaling", "set it on the entries of spec.stages"),
    ),
    "more replicas at the least than at the most": Mistake(
        {"spec.stages[0].autoscaling.minReplicas": 5},
        ("spec.stages[0].autoscaling.minReplicas", "lower minReplicas or raise maxReplicas"),
        ("spec.stages[0].autoscaling", "lower minReplicas or raise maxReplicas"),
    ),
    "cells on the native runtime": Mistake(
        {"spec.replicas": 2},
        ("spec.replicas", "set num_replicas in spec.deploy.stages"),
        ("spec.replicas", "set num_replicas in spec.deploy.stages"),
    ),
    "voices on the native runtime": Mistake(
        {"spec.voices": {"claimName": "voices"}, "spec.runtime": REMOVED},
        ("spec.voices", "native stages take no uploaded voices, so remove it"),
        ("spec.voices", "native stages take no uploaded voices, so remove it"),
    ),
    "memory with no unit": Mistake(
        {"spec.placement.accelerators[0].minMemory": 80},
        ("spec.placement.accelerators[0].minMemory", "should be greater than or equal to"),
        ("spec.placement.accelerators[0].minMemory", "give it a unit, as in 80GB"),
    ),
    "a stage with no source": Mistake(
        {f"{TOPOLOGY}[1].input_sources": REMOVED},
        (TOPOLOGY, "one of the stages has no input stage; in a chain, stage N has input_sources: [N-1]"),
        (f"{TOPOLOGY}[1].input_sources", "set it to [0]"),
    ),
    "a later stage as a source": Mistake(
        {f"{TOPOLOGY}[2].input_sources": [1, 3]},
        (f"{TOPOLOGY}[2].input_sources", "list earlier stages, each once"),
        (f"{TOPOLOGY}[2].input_sources", "set it to [1]"),
    ),
    "a source listed twice": Mistake(
        {f"{TOPOLOGY}[3].input_sources": [2, 2]},
        (f"{TOPOLOGY}[3].input_sources", "list earlier stages, each once"),
        (f"{TOPOLOGY}[3].input_sources", "set it to [2]"),
    ),
    "a source for the first stage": Mistake(
        {f"{TOPOLOGY}[0].input_sources": [0]},
        (f"{TOPOLOGY}[0].input_sources", "list earlier stages"),
        (f"{TOPOLOGY}[0].input_sources", "set it to []"),
    ),
    "a final output with no type": Mistake(
        {f"{TOPOLOGY}[0].final_output_type": REMOVED},
        (
            f"{TOPOLOGY}[0].final_output_type",
            "set final_output: true and final_output_type together, or neither",
        ),
        (f"{TOPOLOGY}[0].final_output_type", "together with final_output: true"),
    ),
    "a type with no final output": Mistake(
        {f"{TOPOLOGY}[0].final_output": False},
        (f"{TOPOLOGY}[0].final_output_type", "together, or neither"),
        (f"{TOPOLOGY}[0].final_output_type", "together with final_output: true"),
    ),
    "no engine": Mistake(
        {f"{TOPOLOGY}[2].engine": REMOVED},
        (TOPOLOGY, "name the engine; llm_generation has no default"),
        (f"{TOPOLOGY}[2].engine", "name the engine"),
    ),
    "stages out of order": Mistake(
        {f"{TOPOLOGY}[0]": _STAGES[1], f"{TOPOLOGY}[1]": _STAGES[0]},
        (TOPOLOGY, "number the stages 0, 1, 2... in the order of the list"),
        (f"{TOPOLOGY}[0].stage_id", "set it to 0"),
    ),
    "a gap in the numbers": Mistake(
        {f"{TOPOLOGY}[3].stage_id": 7},
        (TOPOLOGY, "number the stages"),
        (f"{TOPOLOGY}[3].stage_id", "set it to 3"),
    ),
    "two stages of one name": Mistake(
        {f"{TOPOLOGY}[1].model_stage": "transcriber"},
        (TOPOLOGY, "give every stage its own model_stage"),
        (f"{TOPOLOGY}[1].model_stage", "give this stage its own"),
    ),
    "a last stage with no output": Mistake(
        {f"{TOPOLOGY}[3].final_output": REMOVED, f"{TOPOLOGY}[3].final_output_type": REMOVED},
        (TOPOLOGY, "the last stage needs final_output: true and a final_output_type"),
        (f"{TOPOLOGY}[3]", "put it between an input_type and a final_output_type"),
    ),
    "sizing for no stage": Mistake(
        {f"{DEPLOY}[4]": {"stage_id": 4}},
        (DEPLOY, "every stage_id must be one of spec.topology.stages"),
        (f"{DEPLOY}[4].stage_id", "use 0 to 3"),
    ),
    "a stage sized twice": Mistake(
        {f"{DEPLOY}[4]": {"stage_id": 1}},
        (DEPLOY, "give each stage_id one entry"),
        (f"{DEPLOY}[4].stage_id", "join the two entries"),
    ),
    "a stage overlaid twice": Mistake(
        {f"{OVERLAY}[1]": {"stage_id": 0}},
        ("spec.deploy.platforms[npu].stages", "give each stage_id one entry"),
        (f"{OVERLAY}[1].stage_id", "join the two entries"),
    ),
    "an overlay for no platform": Mistake(
        {"spec.deploy.platforms.gpu": {}},
        ("spec.deploy.platforms", "use one of: cuda, rocm, npu, xpu, musa, cpu"),
        ("spec.deploy.platforms.gpu", "should be 'cuda', 'rocm', 'npu', 'xpu', 'musa' or 'cpu'"),
    ),
    "options for no stage": Mistake(
        {"spec.stages[0].name": "acustic"},
        ("spec.stages", "every name must be a model_stage of spec.topology.stages"),
        ("spec.stages[0].name", "did you mean 'acoustic'?"),
    ),
    "options given twice": Mistake(
        {"spec.stages[1]": {"name": "acoustic"}},
        ("spec.stages", "give each name one entry"),
        ("spec.stages[1].name", "join the two entries"),
    ),
    "a vendor for a platform": Mistake(
        {"spec.placement.accelerators[0].platform": "nvidia"},
        ("spec.placement.accelerators[0].platform", 'supported values: "cuda"'),
        ("spec.placement.accelerators[0].platform", "should be 'cuda'"),
    ),
    "a quoted number": Mistake(
        {"spec.gateway.replicas": "2"},
        ("spec.gateway.replicas", "must be of type integer"),
        ("spec.gateway.replicas", "remove the quotes"),
    ),
    "a commit that looks like a number": Mistake(
        {"spec.modelRevision": 1234567},
        ("spec.modelRevision", "must be of type string"),
        ("spec.modelRevision", "quote it"),
    ),
    "devices as a range": Mistake(
        {f"{DEPLOY}[0].devices": "0-3"},
        (f"{DEPLOY}[0].devices", "should match"),
        (f"{DEPLOY}[0].devices", 'write device numbers like "0,1", or cpu'),
    ),
    "memory in GB": Mistake(
        {"spec.stages[0].resources.limits.memory": "16GB"},
        ("spec.stages[0].resources.limits.memory", "should match"),
        ("spec.stages[0].resources.limits.memory", "write it like 2, 500m or 16Gi"),
    ),
    "a model at a URL": Mistake(
        {"spec.model": "s3://weights/omni"},
        ("spec.model", "use a hub id, or a path in a mounted volume"),
        ("spec.model", "cannot be 's3://weights/omni': a model cannot be fetched from a URL"),
    ),
    "a stage's model at a URL": Mistake(
        {f"{TOPOLOGY}[1].model": "https://hub.example/org/model"},
        ("spec.topology", "use a hub id, or a path in a mounted volume"),
        (f"{TOPOLOGY}[1].model", "use a hub id, or a path in a mounted volume"),
    ),
    "a name with capitals": Mistake(
        {"metadata.name": "Voice"},
        ("metadata.name", "lower case"),
        ("metadata.name", "use lower-case letters"),
    ),
}
