"""What a member knows of its cell: how each member stands. Every decision of a launcher is read from this.

A member writes only its own entry, and the lifeline carries the entries round. The cell has formed once all
are present. Until then members come and go freely, since none has registered with the head. After that
upstream can take nobody back, so the first to leave ends the cell.
"""

import asyncio
import time
from collections.abc import Callable, Mapping
from enum import IntEnum

from pydantic import BaseModel

from omnistage_api.contract.cell_member import Member
from omnistage_runtime.vllm_omni.stats import ApiStats, EngineStats

HEAD = 0


class LoadPhase(IntEnum):
    """Stages load in two rounds: the head takes more replicas of its own stage only once it serves."""

    NONE = 0
    NEEDED = 1
    LATE = 2


class MemberState(BaseModel, frozen=True):
    """The state of one member."""

    name: str
    loaded: LoadPhase = LoadPhase.NONE
    stopping: bool = False
    fault: str = ""
    engines: list[tuple[str, EngineStats]] = []
    """Each with the name of its stage."""

    # The head's alone.
    accepts: bool = False
    """Upstream would answer a worker's registration and handshake at once."""
    zmq_key: str = ""
    """The key of the cell's ZeroMQ sockets."""
    serves: bool = False
    warm: bool = False
    """The warm-up is over."""
    api: ApiStats = ApiStats()
    drained: bool = False


class CellState:
    """The states of all members that have joined, by index."""

    def __init__(self, member: Member, host: str) -> None:
        self.index, self._size = member.index, member.size
        stages = ", ".join(stage.name for stage in member.stages)
        name = f"{f'member {member.index}' if member.index else 'the head'} ({stages}, at {host})"
        self.standings = {self.index: MemberState(name=name)}
        self.ready_at: float | None = None
        self._changed = asyncio.Event()

    @property
    def was_ready(self) -> bool:
        return self.ready_at is not None

    @property
    def own(self) -> MemberState:
        return self.standings[self.index]

    @property
    def head(self) -> MemberState:
        return self.standings[HEAD]

    @property
    def absent(self) -> list[int]:
        return [index for index in range(self._size) if index not in self.standings]

    @property
    def formed(self) -> bool:
        return not self.absent

    @property
    def stopping(self) -> bool:
        return self.own.stopping or (self.formed and any(each.stopping for each in self.standings.values()))

    @property
    def started(self) -> bool:
        """Whether every stage has loaded, and the head's API answers."""
        return self.all_loaded(LoadPhase.LATE) and self.head.serves

    @property
    def ready(self) -> bool:
        return self.started and self.head.warm and not self.stopping and not self.ending

    @property
    def ending(self) -> str:
        """Why the cell is over, or nothing while it is not."""
        if not self.formed:
            return "it was stopped" if self.own.stopping else ""
        members = self.standings.values()
        faults = [f"{each.name} {each.fault}" for each in members if each.fault]
        stops = [f"{each.name} was stopped" for each in members if each.stopping and self.head.drained]
        return next(iter(faults + stops), "")

    def all_loaded(self, round_: LoadPhase) -> bool:
        return self.formed and all(each.loaded >= round_ for each in self.standings.values())

    def update(self, **changes: object) -> None:
        self._set({self.index: self.own.model_copy(update=changes)})

    def hear(self, standings: Mapping[int, MemberState]) -> None:
        """Take in what the other end of a lifeline says: a worker's entry, or all that the head has."""
        if self.index != HEAD and not self.formed:
            self.standings = {self.index: self.own}
        if not (self.formed and self.ending):
            self._set({index: each for index, each in standings.items() if index != self.index})

    def lose(self, index: int, how: str) -> None:
        """The lifeline to this member has broken."""
        if not self.formed:
            self.standings.pop(index, None)
            self.hear({})
        elif not self.ending:
            self._set({index: self.standings[index].model_copy(update={"fault": how})})

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._changed.wait()

    def _set(self, standings: Mapping[int, MemberState]) -> None:
        self.standings |= standings
        if self.ready and not self.was_ready:
            self.ready_at = time.monotonic()
        self._changed.set()
        self._changed = asyncio.Event()
