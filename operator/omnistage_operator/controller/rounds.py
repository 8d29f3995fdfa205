"""Turns events into rounds of passes.

A round starts from one count of the cluster, and its pipelines book from that in order of priority, then age.
If room may have appeared, each waiting pipeline that could use it joins the round. So no pipeline is offered
room before all that outrank it have been.
"""

import asyncio
import itertools
import logging
from dataclasses import dataclass, field
from datetime import UTC, datetime

from omnistage_api import Json
from omnistage_operator import books, names, observed
from omnistage_operator.controller import reconcile
from omnistage_operator.controller.api import Api, ApiError
from omnistage_operator.controller.ledger import Ledger
from omnistage_operator.controller.turns import Turn
from omnistage_operator.controller.work import Queue
from omnistage_operator.inventory import Inventory, Key
from omnistage_operator.planning import Planner
from omnistage_operator.settings import Settings

logger = logging.getLogger(__name__)

# Events come in bursts, and one pass can answer them all.
_SETTLE_SECONDS = 0.5
_ROOM_SECONDS = 0.5
_POLL_SECONDS = 5
_RESYNC_SECONDS = 60
_RELOAD_SECONDS = 300
_PASS_SECONDS = 120
_PASSES_AT_ONCE = 8


@dataclass
class _Followed:
    name: str
    priority_class: str | None = None
    age: tuple[str, int] = ("", 0)
    memory: reconcile.Memory = field(default_factory=reconcile.Memory)


class Controller:
    def __init__(self, api: Api, settings: Settings) -> None:
        self._api, self._settings = api, settings
        self._ledger, self._queue = Ledger(settings.table), Queue()
        self._pipelines: dict[Key, _Followed] = {}
        self._room_changed = False
        self._arrivals = itertools.count()

    def see(self, body: Json, gone: bool = False) -> None:
        if body["kind"] == "OmniPipeline":
            self._follow(body)
        elif label := observed.label(body, names.PIPELINE):
            self._queue.add((body["metadata"].get("namespace", ""), label), _SETTLE_SECONDS)
        if body["kind"] in books.READERS and self._ledger.see(body, gone):
            self._room_changed = True
            self._queue.wake(_ROOM_SECONDS)

    def _follow(self, body: Json) -> None:
        metadata = body["metadata"]
        key = metadata["namespace"], names.child(metadata["name"])
        followed = self._pipelines.setdefault(key, _Followed(metadata["name"]))
        followed.priority_class = body["spec"].get("priorityClassName")
        if followed.age[0] != metadata["creationTimestamp"]:
            # Timestamps are in whole seconds. Within one, the order of arrival has to do.
            followed.age = metadata["creationTimestamp"], next(self._arrivals)
        # A new spec is acted on at once. Most other events are the echo of a status that was just written.
        seen = body.get("status", {}).get("observedGeneration") == metadata["generation"]
        self._queue.add(key, _SETTLE_SECONDS if seen else 0)

    async def reload(self) -> None:
        await self._ledger.reload(self._api)
        for body in [body async for body in self._api.each("OmniPipeline")]:
            self._follow(body)

    async def keep_reloading(self) -> None:
        while True:
            await asyncio.sleep(_RELOAD_SECONDS)
            try:
                await self.reload()
            except ApiError as error:
                logger.warning("Cannot list the cluster: %s", error)

    async def work(self) -> None:
        while True:
            due = await self._queue.take() & self._pipelines.keys()
            waiting = {
                key: each.memory.waiting for key, each in self._pipelines.items() if self._room_changed
            }
            hopeful = {key: planner for key, planner in waiting.items() if planner and key not in due}
            self._room_changed = False
            if due or hopeful:
                room = self._ledger.books.inventory()
                for key, followed in self._pipelines.items():
                    room = room.reserving(key, followed.memory.reserved) if followed.memory.reserved else room
                await self._round(
                    due | await asyncio.to_thread(_fitting, hopeful, room) if hopeful else due, room
                )

    async def _round(self, keys: set[Key], room: Inventory) -> None:
        def rank(key: Key) -> tuple[int, tuple[str, int]]:
            followed = self._pipelines[key]
            return -self._ledger.books.priority(followed.priority_class), followed.age

        places = asyncio.Semaphore(_PASSES_AT_ONCE)
        last: Turn | Inventory = room
        async with asyncio.TaskGroup() as passes:
            for key in sorted(keys, key=rank):
                await places.acquire()
                last = turn = Turn(last)
                passes.create_task(self._guarded(key, turn)).add_done_callback(lambda _: places.release())

    async def _guarded(self, key: Key, turn: Turn) -> None:
        """With a deadline, so that no pipeline can hold up the others for long."""
        followed = self._pipelines[key]
        try:
            async with asyncio.timeout(_PASS_SECONDS):
                await self._reconcile(key, followed, turn)
        except Exception as error:
            expected = isinstance(error, ApiError | TimeoutError)
            logger.warning("%s/%s: will try again: %r", key[0], followed.name, error, exc_info=not expected)
            self._queue.add(key, min(2**followed.memory.failures, _RESYNC_SECONDS))
            followed.memory.failures += 1
        else:
            followed.memory.failures = 0
        finally:
            turn.leave()

    async def _reconcile(self, key: Key, followed: _Followed, turn: Turn) -> None:
        body, memory = await self._api.get("OmniPipeline", key[0], followed.name), followed.memory
        if body and not observed.is_leaving(body):
            await reconcile.Pass(
                self._api, self._ledger, self._settings, body, memory, datetime.now(UTC)
            ).run(turn)
            self._queue.add(key, _POLL_SECONDS if memory.wants_time else _RESYNC_SECONDS)
        elif key not in self._queue:
            # Otherwise a namesake may have been created since the answer.
            del self._pipelines[key]


def _fitting(waiting: dict[Key, Planner], room: Inventory) -> set[Key]:
    """Asks no API server, so that a long queue costs little when pods come and go."""
    return {key for key, planner in waiting.items() if planner.plan(room).step.holds}
