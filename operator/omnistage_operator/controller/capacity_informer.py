"""The informer of the cluster's capacity: nodes, all pods, claims, quotas and volumes.

The operator also adds each pod as soon as it has created it, so the pod's devices count as used while the
watch is behind.
"""

from omnistage_api import Json
from omnistage_operator import devices
from omnistage_operator.capacity import cache
from omnistage_operator.controller.api_client import ApiClient

_QUERIES = {"Pod": {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}}


class CapacityInformer:
    """Keeps a `CapacityCache` current, from watch events and from a periodic listing."""

    def __init__(self, table: devices.DeviceTable) -> None:
        self._table = table
        self.cache = cache.CapacityCache(table, complete=True)
        self._events_during_relist: list[tuple[Json, bool]] | None = None

    def see(self, body: Json, gone: bool = False) -> bool:
        """Record a watch event. Return whether a pod that did not fit before might fit now."""
        if self._events_during_relist is not None:
            self._events_during_relist.append((body, gone))
        return self.cache.see(body, gone)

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
