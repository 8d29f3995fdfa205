"""Checks where `autoscaling` is written, and warns of settings that would not work as they seem to."""

from collections.abc import Iterator
from typing import NamedTuple

from omnistage_api.errors import Problem
from omnistage_api.resolution import grouping
from omnistage_api.resolved import ResolvedPipeline
from omnistage_api.v1alpha1.pipeline import PipelineSpec
from omnistage_api.v1alpha1.policies import Autoscaling
from omnistage_api.validation import field_paths


class _Written(NamedTuple):
    path: str
    policy: Autoscaling


def in_cells(resolved: ResolvedPipeline) -> Iterator[Problem]:
    """Yield a problem for each stage of a cell that has its own `autoscaling`."""
    for path, _ in _by_stage_name(resolved.spec).values():
        yield Problem(path, "vLLM-Omni's stages scale together, as whole cells; move it to spec.autoscaling")


def in_shared_pods(resolved: ResolvedPipeline) -> Iterator[Problem]:
    """Yield the stages that share a pod on some platform, and have different `autoscaling`."""
    written = _by_stage_name(resolved.spec)
    if len(written) < 2:
        return
    layout = resolved.spec.placement.layout
    for variant in field_paths.variants(resolved):
        for stages in grouping.stages_by_pod(resolved.sources, layout, resolved.sizing(*variant).stages):
            scaled = [stage.name for stage in stages if stage.name in written]
            for name in scaled[1:]:
                if written[name].policy != written[scaled[0]].policy:
                    cause = f"{name} shares a pod with {scaled[0]}, so they scale together"
                    remedy = "give them the same autoscaling, or set it on only one of them"
                    yield Problem(written[name].path, f"{cause}; {remedy}")


def warnings(resolved: ResolvedPipeline) -> Iterator[Problem]:
    """Yield the bounds that override a written number of replicas, and thresholds that are never reached."""
    spec = resolved.spec
    if spec.autoscaling:
        of_cells = _Written("spec.autoscaling", spec.autoscaling)
        yield from _policy_warnings(spec, of_cells, "spec.replicas", spec.replicas)
    written = _by_stage_name(spec)
    for stage in resolved.sizing().stages:
        if stage.name in written:
            count_field = f"num_replicas of {stage.name}"
            yield from _policy_warnings(spec, written[stage.name], count_field, stage.replicas)


def _policy_warnings(
    spec: PipelineSpec, written: _Written, count_field: str, count: int
) -> Iterator[Problem]:
    path, policy = written
    bounded = min(max(count, policy.min_replicas), policy.max_replicas)
    # A count of 1 is the default, so the user may not have written it.
    if count not in (bounded, 1):
        bound = "minReplicas" if count < bounded else "maxReplicas"
        message = f"{count_field} is {count}, but it starts with {bounded}; make the two agree"
        yield Problem(f"{path}.{bound}", message)
    longest = spec.timeouts.queue_seconds
    if policy.queue_wait_seconds >= longest:
        yield Problem(
            f"{path}.queueWaitSeconds",
            f"requests are rejected at a queue wait of {longest} s, before any replica is added; "
            "lower it, or raise spec.timeouts.queueSeconds",
        )


def _by_stage_name(spec: PipelineSpec) -> dict[str, _Written]:
    return {
        options.name: _Written(f"spec.stages[{index}].autoscaling", options.autoscaling)
        for index, options in enumerate(spec.stages)
        if options.autoscaling
    }
