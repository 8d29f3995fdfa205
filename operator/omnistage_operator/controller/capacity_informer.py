"""Keeps the books current, from watches and from a listing now and then.

The operator enters its own pods as it creates them, so a device is never promised twice while a watch lags.
"""

from omnistage_api import Json
from omnistage_operator import devices
from omnistage_operator.capacity import cache
from omnistage_operator.controller.api_client import ApiClient

_QUERIES = {"Pod": {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}}


class CapacityInformer:
    def __init__(self, table: devices.DeviceTable) -> None:
        self._table = table
        self.cache = cache.CapacityCache(table, complete=True)
        self._missed: list[tuple[Json, bool]] | None = None

    def see(self, body: Json, gone: bool = False) -> bool:
        """Returns whether a pod that did not fit before might fit now."""
        if self._missed is not None:
            self._missed.append((body, gone))
        return self.cache.see(body, gone)

    async def reload(self, api: ApiClient) -> None:
        """Start again from a listing: a watch that has lapsed never reports the deletions that it missed."""
        fresh, self._missed = cache.CapacityCache(self._table, complete=True), []
        try:
            for kind in cache.READERS:
                async for body in api.list_objects(kind, **_QUERIES.get(kind, {})):
                    fresh.see(body)
        finally:
            missed, self._missed = self._missed, None
        for body, gone in missed:
            fresh.see(body, gone)
        self.cache = fresh
