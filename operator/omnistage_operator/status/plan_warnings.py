"""Warnings about a spec and its placement: things that are allowed, but may not be what the user meant."""

from collections.abc import Iterable, Iterator

from omnistage_api.validation import host_settings, spec_warnings
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.desired import layouts
from omnistage_operator.desired.roles import CurrentPart
from omnistage_operator.manifests import gateway
from omnistage_operator.revisions import Revision


def for_revision(revision: Revision, parts: Iterable[CurrentPart], inventory: Inventory) -> list[str]:
    """Return the warnings about the revision's spec, its gateway, and these parts of its replicas."""
    resolved = revision.resolved
    settings = revision.settings
    chart_templates = [settings.stage_pod_template, *settings.platform_pod_templates.values()]
    problems = [*spec_warnings.warnings(resolved), *host_settings.warnings(resolved, chart_templates)]
    warnings = [problem.sentence() for problem in problems]
    warnings += [f"The gateway {clause}" for clause in gateway.pod_template(revision).warnings]
    for current in parts:
        warnings += _about_settings(current, inventory)
        warnings += _about_devices(current, inventory)
    return list(dict.fromkeys(warnings))


def _about_settings(current: CurrentPart, inventory: Inventory) -> Iterator[str]:
    part, unit, option = current
    node = inventory.nodes.get(part.node)
    option_on_node = option.for_node(node) if node else option
    for pod in option_on_node.sized_pods:
        yield from (f"{unit.title} {clause}" for clause in pod.warnings)

    resolved = option.revision.resolved
    platform = option.entry.platform
    named = layouts.named_accelerators(resolved, unit.stage_ids[0])
    if not named and platform not in (*resolved.tuned_platforms, "cpu"):
        yield f"{unit.title} runs on {platform}, for which spec.deploy has no overlay."
    if option.group.unsized and not option.entry.products and not option.min_memory:
        yield (
            f"The size of {' and '.join(option.group.unsized)} is unknown, so its device may be too small. "
            "Set its weightsSize in spec.stages, or minMemory."
        )


def _about_devices(current: CurrentPart, inventory: Inventory) -> Iterator[str]:
    part, unit, option = current
    node = inventory.nodes.get(part.node)
    offers = [offer for offer in node.devices.counts if offer.resource == part.resource] if node else []
    if option.group.min_memory and any(offer.memory is None for offer in offers):
        yield f"{part.node} does not say how large its devices are, so {unit.title} may not fit."
    if any(offer.sharing == "time-slicing" for offer in offers):
        yield f"{unit.title} has a time-slice on {part.node}, so other pods may take its memory."
    if (part.node, part.resource) in inventory.shared_with_dra:
        yield (
            f"{part.node} hands out the same devices through a device plugin and through DRA claims, "
            f"so {unit.title} may get one that is in use. Run only one of the two on that node."
        )
    if option.asks_for_bfloat16 and any(offer.bfloat16 is False for offer in offers):
        yield f"{unit.title} asks for bfloat16, which the devices of {part.node} lack, so it may not start."
    if option.group.fp8 and any(offer.fp8 is False for offer in offers):
        yield f"{unit.title} asks for FP8, which the devices of {part.node} lack."
