"""Checks a topology's graph, which may have no cycle, and that each edge carries what its receiver takes."""

from collections.abc import Iterator, Sequence

from omnistage_api import errors
from omnistage_api.contract import processor_names, routes
from omnistage_api.errors import Problem
from omnistage_api.resolved import ResolvedPipeline
from omnistage_api.v1alpha1 import topology
from omnistage_api.v1alpha1.topology import TopologyStage
from omnistage_api.validation import diffusion, processors


def structure(resolved: ResolvedPipeline) -> Iterator[Problem]:
    """Yield the problems in the ids, names, edges and outputs of `spec.topology`, if the spec has one."""
    if not resolved.spec.topology:
        return
    stages = resolved.stages
    for index, stage in enumerate(stages):
        path = f"spec.topology.stages[{index}]"
        if stage.stage_id != index:
            yield Problem(f"{path}.stage_id", f"stages are numbered in order; set it to {index}")
        if message := _input_sources_error(stages, index, resolved.runtime.allows_branches):
            yield Problem(f"{path}.input_sources", message)
        if any(stage.model_stage == earlier.model_stage for earlier in stages[:index]):
            yield Problem(
                f"{path}.model_stage", f"{stage.model_stage!r} is already used; give this stage its own name"
            )
        if stage.final_output != (stage.final_output_type is not None):
            yield Problem(f"{path}.final_output_type", "set it together with final_output: true, or neither")


def engines(resolved: ResolvedPipeline) -> Iterator[Problem]:
    """Yield the stages whose engine or processors are unknown, or cannot take the stage's input."""
    stages = resolved.stages
    for stage in stages:
        if stage.engine_name == diffusion.ENGINE:
            messages = diffusion.field_errors(stages, stage)
        else:
            messages = _engine_errors(stage)
        if not messages:
            messages = _input_errors([stages[source] for source in stage.input_sources], stage)
        for field, message in messages.items():
            yield Problem(f"spec.topology.stages[{stage.stage_id}].{field}", message)
        yield from processors.problems(stage)


def unreachable_stages(resolved: ResolvedPipeline) -> Iterator[Problem]:
    """Yield the stages that are on no route."""
    used = {stage_id for route in routes.find(resolved.stages) for stage_id in route}
    for stage in resolved.stages:
        if stage.stage_id not in used:
            yield Problem(
                f"spec.topology.stages[{stage.stage_id}]",
                "no request would run this stage; put it between an input_type and a final_output_type "
                "that make a route: audio or messages to text, text to audio, or prompt to image or video",
            )


def _input_sources_error(stages: Sequence[TopologyStage], index: int, allows_branches: bool) -> str | None:
    written = stages[index].input_sources
    in_a_chain = [index - 1] if index else []
    if not allows_branches:
        return None if written == in_a_chain else f"vLLM-Omni's stages form a chain; set it to {in_a_chain}"
    # A stage may take input only from earlier stages, which rules out cycles.
    if any(source >= index for source in written) or len(set(written)) < len(written):
        return f"list earlier stages, each once; for a chain, set it to {in_a_chain}"
    # A later stage may have no input if it starts a branch that another stage joins.
    is_joined = any(index in stage.input_sources and len(stage.input_sources) > 1 for stage in stages)
    if index and not written and not is_joined:
        return f"this stage has no input stage; for a chain, set it to {in_a_chain}"
    return None


def _engine_errors(stage: TopologyStage) -> dict[str, str]:
    """Return the first mistake in how the stage uses its engine, as a message by the field's name."""
    name = stage.engine_name
    if stage.parts:
        return {"parts": f"only the {diffusion.ENGINE} engine has parts; remove it"}
    if name not in topology.BUILTIN_ENGINES:
        if "." in name:
            return {}
        return {"engine": f"unknown engine; {errors.suggest_or_list(name, topology.BUILTIN_ENGINES)}"}
    outputs = topology.BUILTIN_ENGINES[name].outputs
    if stage.input_type not in outputs:
        return {"input_type": f"for {name}, set it to {' or '.join(outputs)}"}
    output = outputs[stage.input_type]
    if stage.final_output_type not in (None, output):
        return {"final_output_type": f"{name} gives {output}; change or remove it"}
    if stage.input_type == "prompt" and not stage.custom_process_input_func:
        return {"custom_process_input_func": f"{name} needs a processor here, such as rewrite_prompt"}
    if output == "tokens" and not stage.custom_process_input_func:
        return {"custom_process_input_func": f"{name} needs a processor that makes a prompt of the text"}
    if stage.input_type == "audio" and stage.custom_process_input_func:
        return {"custom_process_input_func": f"{name} builds its own prompts from audio; remove it"}
    return {}


def _input_errors(input_stages: Sequence[TopologyStage], stage: TopologyStage) -> dict[str, str]:
    """Return why the stage cannot take what its input stages send, as a message by the field's name."""
    if stage.custom_process_input_func:
        return {}
    if len(input_stages) > 1 and stage.engine_name in topology.BUILTIN_ENGINES:
        remedy = "join them in custom_process_input_func, or in a stage with an engine of your own"
        return {"input_sources": f"{stage.engine_name} would read their chunks interleaved; {remedy}"}
    # A stage that takes messages or a prompt needs text from its input stage. That text is the transcript of
    # the messages' audio parts, or a rewritten prompt.
    needed = "text" if stage.input_type in ("messages", "prompt") else stage.input_type
    for sender in input_stages:
        sent = _output_type(sender)
        if sent not in (None, needed):
            remedy = "reorder, or add a stage or a processor"
            return {"input_type": f"{sender.model_stage}, the stage before, gives {sent}; {remedy}"}
    return {}


def _output_type(stage: TopologyStage) -> topology.DataType | None:
    """Return what the stage sends to the next, or None if the user's own code decides that."""
    if kind := processor_names.output_processor(stage, async_chunk=True):
        builtin = processor_names.BUILTIN.get(processor_names.named_in(stage)[kind])
        return builtin.output if builtin else None
    if stage.engine_name == diffusion.ENGINE and "decoder" in stage.own_parts:
        return stage.final_output_type or "image"
    engine = topology.BUILTIN_ENGINES.get(stage.engine_name)
    return engine.outputs.get(stage.input_type) if engine else stage.final_output_type
