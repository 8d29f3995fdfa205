"""Snapshots: the state of a cluster, read from what `kubectl get -o yaml` or `-o json` printed."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import BinaryIO, NamedTuple

from omnistage_api import Json
from omnistage_api.errors import ManifestError, Problem
from omnistage_operator import devices, kube, names
from omnistage_operator.capacity import cache
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.dry_run import listings

_ADVICE = "save the output of `kubectl get nodes,pods -A -o json`"


class Snapshot(NamedTuple):
    """The state of a cluster that a dry run plans against."""

    inventory: Inventory
    pipelines: list[Json]
    """The OmniPipelines in it, and their children."""
    time: datetime | None = None
    """For a file, its newest timestamp. As it ages, its terminating pods must not come to count as stuck."""


def load(file: BinaryIO, table: devices.DeviceTable) -> Snapshot:
    """Return the snapshot in a file. Raises ManifestError if it is malformed or has no Node."""
    capacity = cache.CapacityCache(table)
    pipeline_objects = {}
    times: set[datetime] = set()
    where = ""
    try:
        for number, (kind, item) in enumerate(listings.objects(file), 1):
            where = f"object {number}, a {kind}"
            body: Json = item | {"kind": kind}
            if kind in cache.READERS:
                capacity.see(body)
                times.update(_times(body))
            if kind == "OmniPipeline" or ("metadata" in body and kube.label(body, names.PIPELINE)):
                pipeline_objects[kind, body["metadata"].get("namespace"), kube.name_of(body)] = body
        # The cache parses the nodes only when the inventory is computed.
        where = "a Node"
        inventory = capacity.inventory()
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ManifestError(Problem(where, f"is malformed ({cause}); {_ADVICE}")) from None
    if not inventory.nodes:
        raise ManifestError(Problem("", f"the file holds no Node; {_ADVICE}"))
    return Snapshot(inventory, list(pipeline_objects.values()), max(times, default=None))


def _times(body: Json) -> Iterator[datetime]:
    """Yield when the object was created, and for a node, when its kubelet last reported."""
    timestamps = [body["metadata"].get("creationTimestamp")]
    if body["kind"] == "Node":
        timestamps.append(kube.condition(body, "Ready").get("lastHeartbeatTime"))
    for timestamp in filter(None, timestamps):
        yield datetime.fromisoformat(str(timestamp)).astimezone(UTC)
