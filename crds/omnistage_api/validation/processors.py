"""Checks the processors that a topology names, as far as that is possible without importing them."""

from collections.abc import Iterator

from omnistage_api import errors
from omnistage_api.contract import processor_names
from omnistage_api.contract.processor_names import BUILTIN, FIELDS
from omnistage_api.errors import Problem
from omnistage_api.resolved import ResolvedPipeline
from omnistage_api.v1alpha1.topology import TopologyStage


def problems(stage: TopologyStage) -> Iterator[Problem]:
    """Yield the processors of a stage that are unknown, or named in the wrong field."""
    for kind, name in processor_names.named_in(stage).items():
        path = processor_names.field_path(stage, kind)
        if name in BUILTIN and BUILTIN[name].kind != kind:
            yield Problem(
                path, f"{name} is another kind of processor; name it in {FIELDS[BUILTIN[name].kind]}"
            )
        elif name not in BUILTIN and "." not in name:
            known = [builtin_name for builtin_name, builtin in BUILTIN.items() if builtin.kind == kind]
            remedy = errors.suggest_or_list(name, known)
            yield Problem(path, f"is neither built in nor a dotted path; {remedy}")
        elif kind == "prompt" and stage.execution_type == "llm_generation":
            remedy = f"name a processor in its input stage's {FIELDS['chunks']}"
            yield Problem(path, f"only llm_ar and diffusion stages take a prompt; {remedy}")


def warnings(resolved: ResolvedPipeline) -> Iterator[Problem]:
    for stage in resolved.stages:
        yield from processor_names.warnings(resolved.stages, stage, resolved.sizing().async_chunk)
