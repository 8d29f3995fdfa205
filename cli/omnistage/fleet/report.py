"""Builds the report of `omnistage fleet` from a snapshot. Its keys are the output of `-o json`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from omnistage_api import Json
from omnistage_operator import devices, kube, names
from omnistage_operator.capacity.amounts import UNIT
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.capacity.nodes import Node
from omnistage_operator.dry_run.snapshots import Snapshot
from omnistage_operator.fleet import device_counts, holders, waiting
from omnistage_operator.fleet.device_counts import DevicePool
from omnistage_operator.fleet.holders import Holder
from omnistage_operator.fleet.waiting import QueueEntry


def build(snapshot: Snapshot, namespace: str | None, is_complete: bool) -> Json:
    """Return the report. The snapshot `is_complete` if no kind of object can have been left out of it.

    With a `namespace`, it lists only that namespace's waiting pipelines, and the nodes where the namespace
    holds or has reserved devices. The products and the positions are still those of the whole cluster.
    """
    inventory = snapshot.inventory
    pipelines = [body for body in snapshot.pipelines if body["kind"] == "OmniPipeline"]
    queue = waiting.in_queue_order(pipelines, inventory.priority_classes)
    pools = device_counts.by_node(inventory, queue)
    nodes = list(_nodes(pools, inventory, pipelines, queue))
    entries = [_queue_entry(position, pipeline) for position, pipeline in enumerate(queue, 1)]
    if namespace:
        nodes = [node for node in nodes if _concerns(node, namespace)]
        entries = [entry for entry in entries if entry["namespace"] == namespace]
    return {
        "nodes": nodes,
        "products": [
            {"platform": product.platform, "product": product.description} | counts._asdict()
            for product, counts in device_counts.by_product(pools).items()
        ],
        "queue": entries,
        "notes": [] if is_complete else list(_omissions(inventory, pipelines, queue)),
    }


def _nodes(
    pools: Sequence[DevicePool], inventory: Inventory, pipelines: list[Json], queue: list[QueueEntry]
) -> Iterator[Json]:
    """Yield an entry for each product on each node."""
    full_names = {names.child(name): name for name in map(kube.name_of, pipelines)}
    reserved: dict[tuple[str, str], Counter[Holder]] = defaultdict(Counter)
    for pipeline in queue:
        holder = Holder("OmniPipeline", pipeline.namespace, names.child(pipeline.name))
        for reservation in pipeline.reservations:
            for resource, amount in reservation.amounts.items():
                reserved[reservation.node, resource][holder] += amount // UNIT

    for pool in pools:
        node, offer, counts = pool
        yield {
            "name": node.name,
            "state": _node_state(node),
            "platform": offer.platform,
            "product": devices.describe(offer),
            "resource": offer.resource,
            **counts._asdict(),
            "holders": _holders(holders.of_pool(pool, inventory), full_names),
            "reservations": _holders(reserved.get((node.name, offer.pool), {}), full_names),
        }


def _node_state(node: Node) -> str:
    if not node.ready:
        return "NotReady"
    return "Cordoned" if node.cordoned else "Ready"


def _holders(held: Mapping[Holder, int], full_names: Mapping[str, str]) -> list[Json]:
    """`full_names` has the name of each known pipeline, by its label."""
    entries = []
    for (kind, namespace, name), count in held.items():
        shown_name = full_names.get(name, name) if kind == "OmniPipeline" else name
        entries.append({"kind": kind, "namespace": namespace, "name": shown_name, "devices": count})
    return entries


def _concerns(node: Json, namespace: str) -> bool:
    return any(holder["namespace"] == namespace for holder in (*node["holders"], *node["reservations"]))


def _queue_entry(position: int, pipeline: QueueEntry) -> Json:
    return {
        "namespace": pipeline.namespace,
        "name": pipeline.name,
        "priority": pipeline.priority,
        **pipeline.status.wire(),
        "position": position,
        "reason": _why_unplaced(pipeline.body),
    }


def _why_unplaced(pipeline: Json) -> str | None:
    """Return what does not fit. A pipeline that lacks only further replicas is `Placed`, and `Degraded`."""
    for condition_type, status in (("Placed", "False"), ("Degraded", "True")):
        condition = kube.condition(pipeline, condition_type)
        if condition.get("status") == status:
            return str(condition.get("message", ""))
    return None


def _omissions(inventory: Inventory, pipelines: list[Json], queue: list[QueueEntry]) -> Iterator[str]:
    """Yield what the report cannot show, because a snapshot file leaves out a kind of object."""
    if not pipelines:
        yield "The snapshot has no OmniPipeline, so it shows no queue and no reservation."
    if not inventory.priority_classes and any(pipeline.priority is None for pipeline in queue):
        yield "The snapshot has no PriorityClass, so the queue is in the order that the operator last wrote."
