"""A unit is the stages that are placed as one. Its options are the ways to run it."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property

from omnistage_api import Json, quantities, wiring
from omnistage_api.resolution import stage_groups
from omnistage_api.v1alpha1.pipeline import Accelerator
from omnistage_operator import devices, revisions
from omnistage_operator.capacity import amounts, nodes, quotas
from omnistage_operator.capacity import usage as capacity_usage
from omnistage_operator.desired.layouts import LayoutGroup, PodLayout
from omnistage_operator.podspec import common, resources, runtimes, stage_pods
from omnistage_operator.revisions import Revision


@dataclass(frozen=True, eq=False)
class AcceleratorOption:
    """One way to run a unit: an accelerator entry, with the stages as that entry sizes them."""

    revision: Revision
    rank: int
    entry: Accelerator
    group: stage_groups.StageGroup
    image: str
    unreported: frozenset[str] = frozenset()
    """The resources that its pods make no default request for, because their node gives no figure."""
    _variants: dict[frozenset[str], "AcceleratorOption"] = field(default_factory=dict, init=False, repr=False)

    def for_node(self, node: nodes.Node) -> "AcceleratorOption":
        """Return the option as it runs on this node. Nodes that report the same resources share one."""
        unreported = frozenset(name for name in amounts.STANDARD if name not in node.allocatable)
        if unreported == self.unreported:
            return self
        if unreported not in self._variants:
            self._variants[unreported] = replace(self, unreported=unreported)
        return self._variants[unreported]

    @cached_property
    def sized_pods(self) -> list[resources.SizedPod]:
        return stage_pods.build(self.revision, self.entry, self.group, self.image, self.unreported)

    @cached_property
    def rejection(self) -> str:
        """Sentences on why its namespace's LimitRanges or quotas admit no such pod. Empty if they do."""
        return " ".join(dict.fromkeys(sentence for each in self.sized_pods for sentence in each.rejections))

    @cached_property
    def sizing(self) -> str:
        resolved = self.revision.resolved
        return revisions.sizing_hash(
            resolved, self.entry, self.group, runtimes.for_pipeline(resolved).sized_by
        )

    @cached_property
    def pods(self) -> list[Json]:
        """One copy's, with no node and no devices yet. There are several only if they share a claim."""
        return [each.pod for each in self.sized_pods]

    @cached_property
    def stage_image(self) -> devices.StageImage:
        """The image that the pods run, and its needs. Nothing is known of one that the manifest names."""
        stages = [each for pod in self.pods for each in pod["spec"]["containers"] if each["name"] == "stage"]
        if self.entry.image or any(each.get("image") != self.image for each in stages):
            return devices.StageImage(self.image)
        env = {each["name"]: str(each.get("value", "")) for stage in stages for each in stage.get("env", [])}
        for settings in self.group.unit.stages:
            env |= settings.env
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
        stages = (each for each in self.group.unit.stages if each.platform != "cpu")
        return any(each.engine_args.get("dtype") == "bfloat16" for each in stages)

    @cached_property
    def min_memory(self) -> int:
        return int(quantities.parse_memory(self.entry.min_memory)) if self.entry.min_memory else 0

    @property
    def required_memory(self) -> int:
        """Of what the user asked for, and what the weights need."""
        return max(self.min_memory, self.group.min_memory or 0)

    @cached_property
    def need(self) -> devices.DeviceNeed:
        group = self.group
        offloads = any(each.offloaded for each in group.footprints)
        sizes_its_cache = any("kv_cache_memory_bytes" in each.engine_args for each in group.unit.stages)
        predictable = not (group.unsized or offloads or sizes_its_cache)
        floor = group.min_memory or 0
        return devices.DeviceNeed(group.devices, self.min_memory, floor, predictable, group.utilization)

    @cached_property
    def reservation(self) -> capacity_usage.Reservation:
        """What those pods take, on a node that is still to be named."""
        namespace, specs = self.revision.pipeline.metadata.namespace, [pod["spec"] for pod in self.pods]
        charges = [quotas.pod_charge(namespace, spec) for spec in specs]
        usage = sum((Counter(charge.usage) for charge in charges), Counter[str]())
        claims = tuple(claim for spec in specs for claim in capacity_usage.mounted_claims(namespace, spec))
        demand = sum(map(amounts.pod_total, specs), Counter[str]())
        return capacity_usage.Reservation("", demand, claims, charges[0]._replace(usage=usage))


@dataclass(frozen=True, eq=False)
class PlacementUnit:
    """Stages that are placed as one, with their options in order of preference."""

    name: str
    """That of its first stage."""
    title: str
    stage_ids: tuple[int, ...]
    copies: int
    options: tuple[AcceleratorOption, ...]
    without_image: tuple[str, ...]
    """The Helm values that would give it more platforms, if they named an image."""
    obstacles: tuple[str, ...]
    """Why it can use none of its other accelerators."""
    adjacent: frozenset[int]
    """The stages of other units that its own feed, or are fed by."""


def for_layout(revision: Revision, layout: PodLayout) -> list[PlacementUnit]:
    return [_unit(revision, slot) for slot in layout.slots]


def _unit(revision: Revision, slot: LayoutGroup) -> PlacementUnit:
    resolved = revision.resolved
    names = [revision.graph.stages[stage_id].model_stage for stage_id in slot.stage_ids]
    runtime, options, without_image, obstacles = runtimes.for_pipeline(resolved), [], [], []
    images = revision.settings.images.model_dump(by_alias=True)[runtime.images]
    for rank, entry, group in slot.choices:
        image = entry.image or images[entry.platform]
        if obstacle := resolved.obstacle(entry):
            obstacles.append(obstacle)
        elif image:
            options.append(AcceleratorOption(revision, rank, entry, group, image))
        else:
            without_image.append(f"images.{runtime.images}.{entry.platform}")
    if not slot.choices:
        obstacles.append(f"{names[0]} must have the same vendor as other stages, and allows none of theirs.")
    return PlacementUnit(
        name=names[0],
        title="+".join(names),
        stage_ids=slot.stage_ids,
        copies=slot.replicas,
        options=tuple(options),
        without_image=tuple(without_image),
        obstacles=tuple(dict.fromkeys(obstacles)),
        adjacent=_adjacent(revision.graph, set(slot.stage_ids)),
    )


def _adjacent(graph: wiring.Graph, own: set[int]) -> frozenset[int]:
    edges = ({source, stage.stage_id} for stage in graph.stages for source in stage.input_sources)
    return frozenset(end for ends in edges if ends & own for end in ends - own)
