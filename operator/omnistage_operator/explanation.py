"""Says why units could not be placed. It gives no free amounts, which would rewrite the status all day."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

from omnistage_api.status import Reason
from omnistage_operator import constraints, inventory, placement, troubles
from omnistage_operator.inventory import Inventory
from omnistage_operator.troubles import Trouble
from omnistage_operator.units import Shape, Unit

_MAX_NAMES = 3


def no_room(units: Sequence[Unit], room: Inventory, refused: placement.Refused) -> list[Trouble]:
    if alone := [unit for unit in units if not placement.place([unit], room, refused, {})]:
        return [_alone(unit, room, refused) for unit in alone]
    for count in range(1, len(units)):
        if not placement.place(units[: count + 1], room, refused, {}):
            break
    earlier = placement.place(units[:count], room, refused, {}) or []
    left = _alone(units[count], room.taking(spot.hold for spot in earlier), refused)
    where = ", ".join(f"{spot.unit.name} on {spot.node}" for spot in earlier)
    return [
        Trouble(left.reason, f"The stages fit one by one, but not together. With {where}: {left.message}")
    ]


def _alone(unit: Unit, room: Inventory, refused: placement.Refused) -> Trouble:
    entries = [list(shapes) for _, shapes in itertools.groupby(unit.shapes, lambda shape: shape.rank)]
    causes = {shapes[0]: _causes(unit, shapes, room, refused) for shapes in entries}
    parts = [f"On {shape.platform}: {text}." for shape, text in causes.items() if text]
    if absent := [shape.platform for shape, text in causes.items() if not text]:
        resources = dict.fromkeys(shape.resource or "CPUs" for shape in unit.shapes)
        parts.append(f"No node offers {' or '.join(dict.fromkeys(absent) if parts else resources)}.")
    parts += [
        f"On {name}: no image; set the Helm value images.runtime.{name}." for name in unit.without_image
    ]
    said = [message for (stage, _), message in refused.items() if stage == unit.name]
    if said:
        reason, remedy = Reason.NODE_REFUSED, f"The last refusal was: {troubles.quote(said[-1])}"
    elif unit.shapes:
        reason, remedy = Reason.NO_ROOM, "Free or add capacity, or name other accelerators."
    else:
        reason, remedy = Reason.IMAGE_UNAVAILABLE, "Or give the accelerator entry an image."
    return Trouble(reason, " ".join([f"No node can take the stage {unit.name}.", *parts, remedy]))


def _causes(unit: Unit, shapes: list[Shape], room: Inventory, refused: placement.Refused) -> str:
    """What is wrong with each node that offers one accelerator."""
    by_cause: dict[str, list[str]] = defaultdict(list)
    for shape, (name, node) in itertools.product(shapes, sorted(room.nodes.items())):
        if shape.resource is None or node.allocatable.get(shape.resource):
            cause = (
                constraints.obstacle(shape.pod["spec"], node)
                or ("refused before" if (unit.name, name) in refused else None)
                or _shortage(shape, room.free[name])
            )
            by_cause[cause].append(name)
    return "; ".join(f"{cause} ({_some(nodes)})" for cause, nodes in by_cause.items())


def _shortage(shape: Shape, free: inventory.Amounts) -> str:
    name = constraints.shortage(shape.demand, free)
    if name is None:
        return "the search gave up"
    amount = shape.demand[name] / inventory.UNIT
    in_bytes = name in ("memory", "ephemeral-storage") or name.startswith("hugepages-")
    return f"needs {f'{amount / 2**30:.3g}Gi' if in_bytes else f'{amount:g}'} {name}, more than is free"


def _some(nodes: list[str]) -> str:
    more = len(nodes) - _MAX_NAMES
    return ", ".join(nodes[:_MAX_NAMES]) + (f" and {more} more" if more > 0 else "")
