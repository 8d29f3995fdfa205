"""Checks on a written topology: that its stages make a graph, and that what flows along each edge fits."""

from collections.abc import Iterator, Sequence

from omnistage_api import errors
from omnistage_api.contract import processor_names, routes
from omnistage_api.errors import Problem
from omnistage_api.resolution import sources
from omnistage_api.v1alpha1 import topology
from omnistage_api.v1alpha1.pipeline import PipelineSpec
from omnistage_api.v1alpha1.topology import TopologyStage
from omnistage_api.validation import diffusion


def graph(spec: PipelineSpec) -> Iterator[Problem]:
    stages = spec.topology.stages if spec.topology else []
    for index, stage in enumerate(stages):
        at = f"spec.topology.stages[{index}]"
        if stage.stage_id != index:
            yield Problem(f"{at}.stage_id", f"stages are numbered in order; set it to {index}")
        if fault := _sources(stages, index, sources.runtime(spec) == "native"):
            yield Problem(f"{at}.input_sources", fault)
        if any(stage.model_stage == earlier.model_stage for earlier in stages[:index]):
            yield Problem(f"{at}.model_stage", f"{stage.model_stage!r} is taken; give this stage its own")
        if stage.final_output != (stage.final_output_type is not None):
            yield Problem(f"{at}.final_output_type", "set it together with final_output: true, or neither")


def _sources(stages: Sequence[TopologyStage], index: int, may_branch: bool) -> str | None:
    given, before = stages[index].input_sources, [index - 1] if index else []
    if not may_branch:
        return None if given == before else f"vLLM-Omni's stages form a chain; set it to {before}"
    if any(source >= index for source in given) or len(set(given)) < len(given):
        return f"list earlier stages, each once; for a chain, set it to {before}"
    joined = any(index in stage.input_sources and len(stage.input_sources) > 1 for stage in stages)
    return (
        None if given or joined or not index else f"nothing feeds this stage; for a chain, set it to {before}"
    )


def engines(spec: PipelineSpec) -> Iterator[Problem]:
    stages = sources.stages(spec)
    for stage in stages:
        at = f"spec.topology.stages[{stage.stage_id}]"
        own = diffusion.faults(stages, stage) if stage.engine_name == diffusion.ENGINE else _engine(stage)
        faults = own or _feeders([stages[source] for source in stage.input_sources], stage)
        yield from (Problem(f"{at}.{field}", fault) for field, fault in faults.items())
        yield from processor_names.problems(stage)


def _engine(stage: TopologyStage) -> dict[str, str]:
    name = stage.engine_name
    if stage.parts:
        return {"parts": f"only the {diffusion.ENGINE} engine has parts; remove it"}
    if name not in topology.BUILTIN_ENGINES:
        known = errors.suggest_or_list(name, topology.BUILTIN_ENGINES)
        return {} if "." in name else {"engine": f"unknown engine; {known}"}
    turns = topology.BUILTIN_ENGINES[name].turns
    if stage.input_type not in turns:
        return {"input_type": f"for {name}, set it to {' or '.join(turns)}"}
    if stage.final_output_type not in (None, turns[stage.input_type]):
        return {"final_output_type": f"{name} gives {turns[stage.input_type]}; change or remove it"}
    if stage.input_type == "prompt" and not stage.custom_process_input_func:
        return {"custom_process_input_func": f"{name} needs a processor here, such as rewrite_prompt"}
    if turns[stage.input_type] == "tokens" and not stage.custom_process_input_func:
        return {"custom_process_input_func": f"{name} needs a processor that makes a prompt of the text"}
    if stage.input_type == "audio" and stage.custom_process_input_func:
        return {"custom_process_input_func": f"{name} builds its own prompts from audio; remove it"}
    return {}


def _feeders(feeders: Sequence[TopologyStage], stage: TopologyStage) -> dict[str, str]:
    if stage.custom_process_input_func:
        return {}
    if len(feeders) > 1 and stage.engine_name in topology.BUILTIN_ENGINES:
        remedy = "join them in custom_process_input_func, or in a stage with an engine of your own"
        return {"input_sources": f"{stage.engine_name} would read them mixed up; {remedy}"}
    # A feeder's text is the transcripts of the audio parts in messages, or a prompt that it has rewritten.
    needed = "text" if stage.input_type in ("messages", "prompt") else stage.input_type
    for feeder in feeders:
        if (given := _sends(feeder)) not in (None, needed):
            remedy = "reorder, or add a stage or a processor"
            return {"input_type": f"{feeder.model_stage}, the stage before, gives {given}; {remedy}"}
    return {}


def _sends(stage: TopologyStage) -> topology.Flow | None:
    """None if only the user's own code knows."""
    if kind := processor_names.output_processor(stage, async_chunk=True):
        builtin = processor_names.BUILTIN.get(processor_names.named_in(stage)[kind])
        return builtin.gives if builtin else None
    if stage.engine_name == diffusion.ENGINE and "decoder" in stage.own_parts:
        return stage.final_output_type or "image"
    engine = topology.BUILTIN_ENGINES.get(stage.engine_name)
    return engine.turns.get(stage.input_type) if engine else stage.final_output_type


def reachable(spec: PipelineSpec) -> Iterator[Problem]:
    used = {stage_id for route in routes.find(sources.stages(spec)) for stage_id in route}
    for stage in sources.stages(spec):
        if stage.stage_id not in used:
            yield Problem(
                f"spec.topology.stages[{stage.stage_id}]",
                "no request would run this stage; put it between an input_type and a final_output_type "
                "that make a route: audio or messages to text, text to audio, or prompt to image or video",
            )
