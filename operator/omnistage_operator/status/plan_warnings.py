"""Warnings: what is allowed and will be done, but may not be what the user meant."""

from collections.abc import Iterable, Iterator

from omnistage_api.validation import host_settings, spec_warnings
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.desired import layouts
from omnistage_operator.desired.units import AcceleratorOption, PlacementUnit
from omnistage_operator.manifests import gateway
from omnistage_operator.observed import ReplicaPart
from omnistage_operator.revisions import Revision


def for_revision(
    revision: Revision,
    parts: Iterable[tuple[ReplicaPart, PlacementUnit, AcceleratorOption]],
    inventory: Inventory,
) -> list[str]:
    """About the spec, and about where these parts of its replicas are."""
    resolved = revision.resolved
    settings = revision.settings
    chart_templates = [settings.stage_pod_template, *settings.platform_pod_templates.values()]
    problems = [*spec_warnings.warnings(resolved), *host_settings.warnings(resolved, chart_templates)]
    found = [problem.sentence() for problem in problems]
    found += [f"The gateway {clause}" for clause in gateway.pod_template(revision).warnings]
    found += [doubt for each in parts for doubt in _of_part(*each, inventory)]
    return list(dict.fromkeys(found))


def _of_part(
    part: ReplicaPart, unit: PlacementUnit, option: AcceleratorOption, inventory: Inventory
) -> Iterator[str]:
    resolved = option.revision.resolved
    platform, node = option.entry.platform, inventory.nodes.get(part.node)
    for pod in (option.for_node(node) if node else option).sized_pods:
        yield from (f"{unit.title} {clause}" for clause in pod.warnings)
    named = layouts.named_accelerators(resolved, unit.stage_ids[0])
    if not named and platform not in (*resolved.tuned_platforms, "cpu"):
        yield f"{unit.title} runs on {platform}, for which spec.deploy has no overlay."
    if option.group.unsized and not (option.entry.products or option.min_memory):
        remedy = "set its weightsSize in spec.stages, or minMemory"
        unsized = " and ".join(option.group.unsized)
        yield f"The size of {unsized} is unknown, so its device may be too small; {remedy}."
    offers = [offer for offer in node.devices.counts if offer.resource == part.resource] if node else []
    if option.group.min_memory and any(offer.memory is None for offer in offers):
        yield f"{part.node} does not say how large its devices are, so {unit.title} may not fit."
    if any(offer.sharing == "time-slicing" for offer in offers):
        yield f"{unit.title} has a time-slice on {part.node}, so other pods may take its memory."
    if (part.node, part.resource) in inventory.shared_with_dra:
        yield (
            f"{part.node} hands out the same devices through a device plugin and through DRA claims, "
            f"so {unit.title} may get one that is in use; run only one of the two there."
        )
    if option.asks_for_bfloat16 and any(offer.bfloat16 is False for offer in offers):
        yield f"{unit.title} asks for bfloat16, which the devices of {part.node} lack, so it may not start."
    if option.group.fp8 and any(offer.fp8 is False for offer in offers):
        yield f"{unit.title} asks for FP8, which the devices of {part.node} lack."
