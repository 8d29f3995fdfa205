"""The informer of the cluster's capacity: nodes, all pods, claims, quotas and volumes.

The operator also adds each pod as soon as it has created it, so the pod's devices count as used while the
watch is behind.
"""

from omnistage_api import Json
from omnistage_operator import devices
from omnistage_operator.capacity import cache
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.controller.api_client import ApiClient

_QUERIES = {"Pod": {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}}


class CapacityInformer:
    """Keeps a `CapacityCache` current, from watch events and from a periodic listing."""

    def __init__(self, table: devices.DeviceTable) -> None:
        self._table = table
        self.cache = cache.CapacityCache(table, complete=True)
        self._events_during_relist: list[tuple[Json, bool]] | None = None
        self._inventory_of_nodes: Inventory | None = None

    def see(self, body: Json, gone: bool = False) -> bool:
        """Record a watch event. Return whether a pod that did not fit before might fit now."""
        if self._events_during_relist is not None:
            self._events_during_relist.append((body, gone))
        may_fit = self.cache.see(body, gone)
        if body["kind"] == "ResourceClaim" or (may_fit and body["kind"] != "Pod"):
            self._inventory_of_nodes = None
        return may_fit

    def inventory_of_nodes(self) -> Inventory:
        """Return an inventory that is current except for what pods use, so it must not be used to place any.

        Pods change all the time in a large cluster, and counting them again for each reconcile is slow.
        """
        if self._inventory_of_nodes is None:
            self._inventory_of_nodes = self.cache.inventory()
        return self._inventory_of_nodes

    async def relist(self, api: ApiClient) -> None:
        """Rebuild the cache from a listing. An expired watch never reports the deletions that it missed."""
        listed = cache.CapacityCache(self._table, complete=True)
        events: list[tuple[Json, bool]] = []
        self._events_during_relist = events
        try:
            for kind in cache.READERS:
                async for body in api.list_objects(kind, **_QUERIES.get(kind, {})):
                    listed.see(body)
        finally:
            self._events_during_relist = None
        for body, gone in events:
            listed.see(body, gone)
        self.cache = listed
        self._inventory_of_nodes = None
