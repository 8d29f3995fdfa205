"""Keeps a stage on the vendor that it has served on, unless the manifest lists its accelerators.

With no list, a pipeline starts on any vendor that has capacity. Another vendor means another image and other
tuning, so a free device of another vendor is no reason to move.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from omnistage_operator.desired import layouts
from omnistage_operator.desired.states import DesiredState
from omnistage_operator.desired.units import PlacementUnit
from omnistage_operator.issues import join_words
from omnistage_operator.observed import ObservedState

Vendors: TypeAlias = Mapping[str, Sequence[str]]
"""The platforms that each unit runs on, by the unit's name. Units that take no device are left out."""


def in_use(observed: ObservedState, revision: str | None, recorded: Vendors) -> Vendors:
    """Return the platforms of the revision's ready replicas, and the `recorded` ones for units with none."""
    platforms: dict[str, set[str]] = defaultdict(set)
    for replica in observed.replicas:
        if replica.ready and replica.revision == revision:
            for part in replica.parts:
                if part.platform != "cpu":
                    platforms[part.stage].add(part.platform)
    merged = dict(recorded) | {unit_name: sorted(found) for unit_name, found in platforms.items()}
    return dict(sorted(merged.items()))


def restricted(unit: PlacementUnit, vendors: Vendors) -> PlacementUnit:
    """Return the unit with only its options on the vendors in use, or unchanged if it has none there."""
    platforms = _platforms_to_keep(unit, vendors)
    options = tuple(option for option in unit.options if option.entry.platform in platforms)
    if not options or options == unit.options:
        return unit
    note = (
        f"{unit.title} stays on {join_words(platforms)}, where it has served. To allow another vendor, "
        "list it in spec.placement.accelerators."
    )
    return dataclasses.replace(unit, options=options, obstacles=(note,), without_image=())


def states_on_same_vendors(
    desired_states: Sequence[DesiredState], vendors: Vendors, observed: ObservedState
) -> list[DesiredState]:
    """Return the states that can run on the vendors in use or have pods already. If none can, return all."""
    started = {replica.revision for replica in observed.replicas if replica.live and replica.placed}
    staying = []
    for desired in desired_states:
        if desired.revision.id in started or all(_can_stay(unit, vendors) for unit in desired.units):
            staying.append(desired)
    return staying or list(desired_states)


def _can_stay(unit: PlacementUnit, vendors: Vendors) -> bool:
    platforms = _platforms_to_keep(unit, vendors)
    return any(not platforms or option.entry.platform in platforms for option in unit.options)


def _platforms_to_keep(unit: PlacementUnit, vendors: Vendors) -> Sequence[str]:
    """Return the platforms that the unit must stay on, or an empty list if it is free to choose.

    A unit that an edit has added takes the platforms of the pipeline's other units.
    """
    if all(option.entry.platform == "cpu" for option in unit.options):
        return []
    resolved = unit.options[0].revision.resolved
    if any(layouts.named_accelerators(resolved, stage_id) for stage_id in unit.stage_ids):
        return []
    return vendors.get(unit.name) or sorted({platform for found in vendors.values() for platform in found})
