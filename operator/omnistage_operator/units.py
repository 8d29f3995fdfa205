"""A unit is the stages of one pod. Its shapes are the pods that could run it, best first."""

from collections.abc import Iterator
from dataclasses import dataclass

from omnistage_api import Json, platforms, resolve
from omnistage_api.pipeline import Accelerator, PipelineSpec
from omnistage_operator import inventory
from omnistage_operator.manifests import stage_pods
from omnistage_operator.revisions import Revision


@dataclass(frozen=True, eq=False)
class Shape:
    rank: int
    """The accelerator's place in the order of preference. A vendor's resource names share one."""
    platform: platforms.Platform
    resource: str | None
    pod: Json
    demand: inventory.Amounts


@dataclass(frozen=True, eq=False)
class Unit:
    name: str
    """That of its first stage."""
    stage_ids: tuple[int, ...]
    declared_replicas: int
    shapes: tuple[Shape, ...]
    without_image: tuple[platforms.Platform, ...]
    """Platforms that it could use, if they had a runtime image."""


def of(revision: Revision) -> list[Unit]:
    groups = resolve.groups(revision.pipeline.spec, Accelerator(platform="cpu"))
    return [_unit(revision, group.stage_ids, group.replicas) for group in groups]


def tuned_platforms(spec: PipelineSpec) -> list[platforms.Platform]:
    """The accelerators that the deploy spec was written for."""
    return [name for name in platforms.VENDORS if name == "cuda" or name in spec.deploy.platforms]


def named_accelerators(spec: PipelineSpec, stage_id: int) -> list[Accelerator]:
    own = spec.options(resolve.stages(spec)[stage_id].model_stage).accelerators
    return own or spec.placement.accelerators


def _accelerators(spec: PipelineSpec, stage_id: int) -> list[Accelerator]:
    named = named_accelerators(spec, stage_id)
    if resolve.is_cpu_stage(spec, stage_id):
        return [entry for entry in named if entry.platform == "cpu"] or [Accelerator(platform="cpu")]
    by_default = dict.fromkeys([*tuned_platforms(spec), *platforms.VENDORS])
    return named or [Accelerator(platform=platform) for platform in by_default]


def _unit(revision: Revision, stage_ids: tuple[int, ...], replicas: int) -> Unit:
    spec, first = revision.pipeline.spec, stage_ids[0]
    entries = [
        (entry, entry.image or revision.settings.images.runtime[entry.platform])
        for entry in _accelerators(spec, first)
    ]

    def shapes() -> Iterator[Shape]:
        for rank, (entry, image) in enumerate(entries):
            vendor = platforms.VENDORS.get(entry.platform)
            for resource in (vendor.resources if vendor else (None,)) if image else ():
                pod = stage_pods.build(revision, stage_ids, entry, image, resource)
                yield Shape(rank, entry.platform, resource, pod, inventory.demand(pod["spec"]))

    return Unit(
        name=resolve.stages(spec)[first].model_stage,
        stage_ids=stage_ids,
        declared_replicas=replicas,
        shapes=tuple(shapes()),
        without_image=tuple(entry.platform for entry, image in entries if not image),
    )
