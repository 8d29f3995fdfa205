"""The state of every member of a cell, as one member knows it. A launcher takes all its decisions from this.

A member writes only its own state, and receives the other members' states through `heartbeat`. The cell has
*formed* once all members have joined. Until then members may join and leave freely, because none has
registered with the head. After that, vLLM-Omni cannot accept a member again, so the cell ends as soon as any
member leaves.
"""

import asyncio
import time
from collections.abc import Callable, Mapping
from enum import IntEnum

from pydantic import BaseModel

from omnistage_api.contract.cell_member import Member
from omnistage_runtime.vllm_omni.stats import ApiStats, EngineStats

HEAD = 0
"""The index of the member that runs the API server."""


class LoadPhase(IntEnum):
    """A phase in which some of a cell's stages load.

    NONE means that neither of the two phases has finished.
    """

    NONE = 0
    REQUIRED = 1
    """The replicas that the head needs before it can serve."""
    LATE = 2
    """Further replicas of the head's own stage. The head accepts them only once its API server is up."""


class MemberState(BaseModel, frozen=True):
    """The state of one member. Only the launchers of one cell exchange it, and they run the same code."""

    name: str
    """How messages refer to the member."""
    loaded: LoadPhase = LoadPhase.NONE
    """The last phase that the member has finished."""
    stopping: bool = False
    fault: str = ""
    """Why the member failed or was lost, if it was. It completes a sentence that starts with its name."""
    engines: list[tuple[str, EngineStats]] = []
    """The stats of the member's engines, each with the name of its stage."""

    # Only the head sets the rest.
    accepts_workers: bool = False
    """Whether vLLM-Omni would respond to a worker's registration and handshake at once."""
    zmq_key: str = ""
    """The key of the cell's ZeroMQ sockets."""
    is_api_healthy: bool = False
    """Whether the API server is healthy."""
    is_warmed_up: bool = False
    """Whether the warm-up is over."""
    api: ApiStats = ApiStats()
    is_drained: bool = False
    """Whether the head has finished waiting for the requests in flight."""


class CellState:
    """The states of all members that have joined the cell, by index."""

    def __init__(self, member: Member, host: str) -> None:
        self.index = member.index
        self._size = member.size
        role = "the head" if member.index == HEAD else f"member {member.index}"
        stages = ", ".join(stage.name for stage in member.stages)
        self.members = {self.index: MemberState(name=f"{role} ({stages}, at {host})")}
        self.ready_at: float | None = None
        self._changed = asyncio.Event()

    @property
    def is_head(self) -> bool:
        return self.index == HEAD

    @property
    def own(self) -> MemberState:
        return self.members[self.index]

    @property
    def head(self) -> MemberState:
        return self.members[HEAD]

    @property
    def absent(self) -> list[int]:
        """The indexes of the members that have not joined."""
        return [index for index in range(self._size) if index not in self.members]

    @property
    def formed(self) -> bool:
        """Whether all members have joined."""
        return not self.absent

    @property
    def started(self) -> bool:
        """Whether every stage has loaded, and the head's API server is healthy."""
        return self.all_loaded(LoadPhase.LATE) and self.head.is_api_healthy

    @property
    def ready(self) -> bool:
        return self.started and self.head.is_warmed_up and not self.stopping and not self.end_reason

    @property
    def was_ready(self) -> bool:
        return self.ready_at is not None

    @property
    def stopping(self) -> bool:
        """Whether this member has been told to stop. Once the cell has formed, whether any member has."""
        if self.formed:
            return any(member.stopping for member in self.members.values())
        return self.own.stopping

    @property
    def end_reason(self) -> str:
        """Why the cell has ended, or an empty string if it has not."""
        if not self.formed:
            return "it was stopped" if self.own.stopping else ""
        for member in self.members.values():
            if member.fault:
                return f"{member.name} {member.fault}"
        for member in self.members.values():
            if member.stopping and self.head.is_drained:
                return f"{member.name} was stopped"
        return ""

    def all_loaded(self, phase: LoadPhase) -> bool:
        return self.formed and all(member.loaded >= phase for member in self.members.values())

    def update(self, **changes: object) -> None:
        """Change fields of this member's own state."""
        self._set({self.index: self.own.model_copy(update=changes)})

    def merge(self, members: Mapping[int, MemberState]) -> None:
        """Apply a heartbeat. A worker's heartbeat has its own state, and the head's has all known states."""
        if not self.is_head and not self.formed:
            # Forget the other members first, because a member that is missing from the head's heartbeat has
            # left.
            self.members = {self.index: self.own}
        if not (self.formed and self.end_reason):
            self._set({index: state for index, state in members.items() if index != self.index})

    def mark_lost(self, index: int, fault: str) -> None:
        """Record that the heartbeat connection to this member has broken."""
        if not self.formed:
            self.members.pop(index, None)
            self.merge({})
        elif not self.end_reason:
            self._set({index: self.members[index].model_copy(update={"fault": fault})})

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait until the condition is true. It is tested after every change of state."""
        while not condition():
            await self._changed.wait()

    def _set(self, members: Mapping[int, MemberState]) -> None:
        self.members |= members
        if self.ready and not self.was_ready:
            self.ready_at = time.monotonic()
        self._changed.set()
        self._changed = asyncio.Event()
