"""Placement units, which are the stages that go on one node together, and the accelerators they can use."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from omnistage_api import Json, quantities, wiring
from omnistage_api.resolution import stage_groups
from omnistage_api.v1alpha1.pipeline import Accelerator
from omnistage_operator import devices, revisions
from omnistage_operator.capacity import amounts, nodes, quotas, usage
from omnistage_operator.desired.layouts import LayoutGroup, PodGrouping
from omnistage_operator.podspec import common, resources, runtimes, stage_pods
from omnistage_operator.revisions import Revision


class Admission(NamedTuple):
    """What Kueue has admitted one pod for."""

    resource: str
    """The extended resource of its devices, or empty if it needs none."""
    layer: Json
    """The node selector, tolerations, labels and annotations that the pod gets."""


@dataclass(frozen=True, eq=False)
class AcceleratorOption:
    """One way to run a unit: an accelerator entry, with the stages as that entry sizes them."""

    revision: Revision
    rank: int
    """The entry's position in the order of preference."""
    entry: Accelerator
    group: stage_groups.StageGroup
    image: str
    unreported: frozenset[str] = frozenset()
    """The resources that its pods make no default request for, because their node reports no amount."""
    admission: Admission | None = None
    """Set on the copy of an option that is limited to one of Kueue's pod sets."""
    _variants: dict[frozenset[str], "AcceleratorOption"] = field(default_factory=dict, init=False, repr=False)

    def for_node(self, node: nodes.Node) -> "AcceleratorOption":
        """Return the option as it runs on this node.

        Nodes that report the same resources get the same object.
        """
        unreported = frozenset(name for name in amounts.STANDARD if name not in node.allocatable)
        if unreported == self.unreported:
            return self
        if unreported not in self._variants:
            self._variants[unreported] = replace(self, unreported=unreported)
        return self._variants[unreported]

    @cached_property
    def sized_pods(self) -> list[resources.SizedPod]:
        """`pods`, each with the rejections and warnings that its namespace's rules lead to."""
        return stage_pods.build(self.revision, self.entry, self.group, self.image, self.unreported)

    @cached_property
    def pods(self) -> list[Json]:
        """The pods of one copy, with no node or devices yet. There are several only if they share a claim."""
        if self.admission:
            return [common.merge_layers([sized.pod, self.admission.layer]) for sized in self.sized_pods]
        return [sized.pod for sized in self.sized_pods]

    @cached_property
    def rejection(self) -> str:
        """Sentences on why the namespace's LimitRanges or quotas admit no such pod.

        Empty if they admit the pods.
        """
        sentences = (sentence for sized in self.sized_pods for sentence in sized.rejections)
        return " ".join(dict.fromkeys(sentences))

    @cached_property
    def sizing(self) -> str:
        """The sizing hash. A pod with a different sizing hash is outdated."""
        resolved = self.revision.resolved
        runtime_fields = runtimes.for_pipeline(resolved).sizing_fields
        return revisions.sizing_hash(resolved, self.entry, self.group, runtime_fields)

    @cached_property
    def stage_image(self) -> devices.StageImage:
        """The image that the pods run, and its requirements.

        No requirements are known for an image that the manifest names.
        """
        containers = [common.container(pod, "stage") for pod in self.pods]
        if self.entry.image or any(container.get("image") != self.image for container in containers):
            return devices.StageImage(self.image)
        env = {}
        for container in containers:
            for variable in container.get("env", []):
                env[variable["name"]] = str(variable.get("value", ""))
        for stage in self.group.unit.stages:
            env |= stage.env
        vendor = self.revision.settings.table.vendor(self.entry.platform)
        native = not self.revision.resolved.runtime.runs_cells
        return devices.chart_image(self.image, vendor, native, env)

    def pods_on(self, offer: devices.Offer | None) -> list[Json]:
        """Return `pods`, with the build of the image that is for these devices' chip family."""
        build = self.stage_image.name_for(offer)
        if build == self.image:
            return self.pods
        return [common.merge_layers([pod, common.stage_container(image=build)]) for pod in self.pods]

    @property
    def asks_for_bfloat16(self) -> bool:
        """Whether a stage on a device sets that `dtype`, which keeps vLLM from falling back to float16."""
        device_stages = (stage for stage in self.group.unit.stages if stage.platform != "cpu")
        return any(stage.engine_args.get("dtype") == "bfloat16" for stage in device_stages)

    @cached_property
    def min_memory(self) -> int:
        """The entry's `minMemory` in bytes, or 0."""
        return int(quantities.parse_memory(self.entry.min_memory)) if self.entry.min_memory else 0

    @property
    def required_memory(self) -> int:
        """The memory that a device must have: `minMemory`, or what the weights need if that is more."""
        return max(self.min_memory, self.group.min_memory or 0)

    @cached_property
    def need(self) -> devices.DeviceNeed:
        """How many devices one copy needs, and how much of their memory."""
        group = self.group
        offloads = any(footprint.offloaded for footprint in group.footprints)
        sets_cache_size = any("kv_cache_memory_bytes" in stage.engine_args for stage in group.unit.stages)
        predictable = not (group.unsized or offloads or sets_cache_size)
        for_weights = group.min_memory or 0
        return devices.DeviceNeed(
            devices=group.devices,
            min_memory=self.min_memory,
            weights_memory=for_weights,
            predictable=predictable,
            utilization=group.utilization,
        )

    @cached_property
    def reservation(self) -> usage.Reservation:
        """The capacity and quota that `pods` take, without their devices and with no node yet."""
        namespace = self.revision.pipeline.metadata.namespace
        specs = [pod["spec"] for pod in self.pods]
        requests = sum(map(amounts.pod_total, specs), Counter[str]())
        claims = tuple(claim for spec in specs for claim in usage.mounted_claims(namespace, spec))
        charges = [quotas.pod_charge(namespace, spec) for spec in specs]
        quota_usage = sum((Counter(charge.usage) for charge in charges), Counter[str]())
        return usage.Reservation(
            node="", amounts=requests, volumes=claims, charge=charges[0]._replace(usage=quota_usage)
        )


@dataclass(frozen=True, eq=False)
class PlacementUnit:
    """Stages that are placed together on one node, with their options in order of preference."""

    name: str
    """The name of its first stage."""
    title: str
    """The names of all its stages, for messages."""
    stage_ids: tuple[int, ...]
    copies: int
    """The declared replicas of a native stage, or the copies of the unit in one cell."""
    options: tuple[AcceleratorOption, ...]
    without_image: tuple[str, ...]
    """The Helm values that would give the unit more platforms, if they named an image."""
    obstacles: tuple[str, ...]
    """Sentences on why the unit cannot use its other accelerators."""
    adjacent: frozenset[int]
    """The ids of the stages in other units that are upstream or downstream of this unit's stages."""


def for_layout(revision: Revision, layout: PodGrouping) -> list[PlacementUnit]:
    """Return a unit for each group of the layout."""
    return [_unit(revision, group) for group in layout.groups]


def _unit(revision: Revision, group: LayoutGroup) -> PlacementUnit:
    resolved = revision.resolved
    names = [revision.graph.stages[stage_id].model_stage for stage_id in group.stage_ids]
    images_key = runtimes.for_pipeline(resolved).images_key
    images = revision.settings.images.model_dump(by_alias=True)[images_key]
    options = []
    without_image = []
    obstacles = []
    for choice in group.choices:
        entry = choice.entry
        image = entry.image or images[entry.platform]
        obstacle = resolved.obstacle(entry)
        if obstacle:
            obstacles.append(obstacle)
        elif image:
            options.append(AcceleratorOption(revision, choice.rank, entry, choice.group, image))
        else:
            without_image.append(f"images.{images_key}.{entry.platform}")
    if not group.choices:
        obstacles.append(f"{names[0]} must have the same vendor as other stages, and allows none of theirs.")
    return PlacementUnit(
        name=names[0],
        title="+".join(names),
        stage_ids=group.stage_ids,
        copies=group.replicas,
        options=tuple(options),
        without_image=tuple(without_image),
        obstacles=tuple(dict.fromkeys(obstacles)),
        adjacent=_adjacent(revision.graph, set(group.stage_ids)),
    )


def _adjacent(graph: wiring.Graph, own: set[int]) -> frozenset[int]:
    adjacent = set()
    for stage in graph.stages:
        if stage.stage_id in own:
            adjacent.update(stage.input_sources)
        elif not own.isdisjoint(stage.input_sources):
            adjacent.add(stage.stage_id)
    return frozenset(adjacent - own)
