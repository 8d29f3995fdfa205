"""Passes run side by side, but book devices one after another: each hands on the room that it has left."""

import asyncio

from omnistage_operator.capacity.inventory import Inventory


class Turn:
    def __init__(self, before: "Turn | Inventory") -> None:
        self._before = before
        self._left: asyncio.Future[Inventory | None] = asyncio.get_running_loop().create_future()

    async def inventory(self) -> Inventory:
        before = self._before
        while isinstance(before, Turn):
            before = await asyncio.shield(before._left) or before._before
        return before

    def leave(self, inventory: Inventory | None = None) -> None:
        """With no room, it took nothing. Only the first call counts."""
        if not self._left.done():
            self._left.set_result(inventory)
