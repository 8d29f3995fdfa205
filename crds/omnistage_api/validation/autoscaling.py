"""Mistakes in where `autoscaling` is written, and settings of it that will not do what they seem to."""

from collections.abc import Iterator

from omnistage_api.errors import Problem
from omnistage_api.resolution import grouping, sizing
from omnistage_api.v1alpha1.pipeline import PipelineSpec
from omnistage_api.v1alpha1.policies import Autoscaling
from omnistage_api.validation import field_paths


def in_cells(spec: PipelineSpec) -> Iterator[Problem]:
    for path, _ in _of_stages(spec).values():
        yield Problem(path, "vLLM-Omni's stages scale together, as whole cells; move it to spec.autoscaling")


def shared_pods(spec: PipelineSpec) -> Iterator[Problem]:
    """Which stages share a pod may vary by platform."""
    written = _of_stages(spec)
    for platform, entry in ((None, None), *field_paths.variants(spec)) if len(written) > 1 else ():
        for members in grouping.members(spec, sizing.of(spec, platform, entry).stages):
            scaled = [stage.name for stage in members if stage.name in written]
            for name in scaled[1:]:
                if written[name][1] != written[scaled[0]][1]:
                    remedy = "give them the same autoscaling, or only one of them any"
                    yield Problem(
                        written[name][0],
                        f"{name} shares a pod with {scaled[0]}, so they scale as one; {remedy}",
                    )


def warnings(spec: PipelineSpec) -> Iterator[Problem]:
    if spec.autoscaling:
        yield from _doubts(spec, "spec.autoscaling", spec.autoscaling, "spec.replicas", spec.replicas)
    if written := _of_stages(spec):
        for stage in sizing.of(spec).stages:
            if stage.name in written:
                yield from _doubts(
                    spec, *written[stage.name], f"num_replicas of {stage.name}", stage.replicas
                )


def _doubts(spec: PipelineSpec, path: str, policy: Autoscaling, field: str, count: int) -> Iterator[Problem]:
    bounded = min(max(count, policy.min_replicas), policy.max_replicas)
    # A count of 1 is the default, which nobody need have written.
    if count not in (bounded, 1):
        at = f"{path}.{'minReplicas' if count < bounded else 'maxReplicas'}"
        yield Problem(at, f"{field} is {count}, but it starts with {bounded}; make the two agree")
    if policy.queue_wait_seconds >= (longest := spec.timeouts.queue_seconds):
        yield Problem(
            f"{path}.queueWaitSeconds",
            f"requests are refused at a wait of {longest} s, so replicas are added only after refusals; "
            "lower it, or raise spec.timeouts.queueSeconds",
        )


def _of_stages(spec: PipelineSpec) -> dict[str, tuple[str, Autoscaling]]:
    """By the stage's name, with its path."""
    return {
        options.name: (f"spec.stages[{index}].autoscaling", options.autoscaling)
        for index, options in enumerate(spec.stages)
        if options.autoscaling
    }
