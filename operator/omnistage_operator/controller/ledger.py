"""The cluster's nodes and what every pod holds on them, kept current by watches.

The operator enters its own pods as it creates them, so a device is never promised twice while a watch lags.
"""

import functools
from collections.abc import Callable
from typing import Any

from omnistage_api import Json
from omnistage_operator import inventory
from omnistage_operator.controller.api import Api

_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


class Ledger:
    def __init__(self) -> None:
        self._nodes: dict[str, inventory.Node] = {}
        self._holds: dict[str, inventory.Hold] = {}
        self._missed: list[Callable[[], bool]] | None = None

    def see(self, body: Json, gone: bool = False) -> bool:
        """Take in a node or a pod. Returns whether a pod that did not fit before might fit now."""
        if self._missed is not None:
            self._missed.append(functools.partial(self.see, body, gone))
        uid = body["metadata"]["uid"]
        if body["kind"] == "Node":
            node = None if gone else inventory.node(body)
            return _swap(self._nodes, uid, node) != node
        hold = None if gone else inventory.hold(body)
        return _swap(self._holds, uid, hold) not in (None, hold)

    async def reload(self, api: Api) -> None:
        """Start again from a listing: a watch that has lapsed never reports the deletions that it missed."""
        fresh, self._missed = Ledger(), []
        try:
            async for body in api.each("Node"):
                fresh.see(body)
            async for body in api.each("Pod", fieldSelector=_UNFINISHED):
                fresh.see(body)
        finally:
            missed, self._missed = self._missed, None
        self._nodes, self._holds = fresh._nodes, fresh._holds
        for replay in missed:
            replay()

    @property
    def nodes(self) -> list[inventory.Node]:
        return list(self._nodes.values())

    @property
    def holds(self) -> list[inventory.Hold]:
        return list(self._holds.values())


def _swap(table: dict[str, Any], key: str, value: object) -> object:
    old = table.pop(key, None)
    if value is not None:
        table[key] = value
    return old
