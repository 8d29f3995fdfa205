"""A connection from each worker's launcher to the head's, which keeps their rosters alike.

Upstream's workers never watch their head, and its head takes 30 s to miss a worker. A closed connection says
so at once, and a silent one stands for a lost node. Each line is a JSON object of standings by index: a
worker sends its own, and the head all.
"""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Callable

from pydantic import TypeAdapter, ValidationError

from omnistage_api.contract.cell_member import HEARTBEAT_PORT, Member
from omnistage_runtime.connectors import handshake
from omnistage_runtime.vllm_omni.launcher.cell_state import HEAD, CellState, MemberState

HEARTBEAT_SECONDS = 2.0
SILENCE_SECONDS = 12.0
LOADING_SILENCE_SECONDS = 120.0
"""Reading weights can stall a whole container, and no request waits on a cell that is loading."""
_CONNECT_SECONDS = 3
RETRY_SECONDS = 0.5
_LINE_BYTES = 1 << 20

_STANDINGS = TypeAdapter(dict[int, MemberState])
_FAILURES = (OSError, EOFError, ValidationError)


class HeartbeatChannel:
    def __init__(
        self, member: Member, roster: CellState, membership: handshake.Membership, say: Callable[[str], None]
    ) -> None:
        self._member, self._roster, self._membership, self._say = member, roster, membership, say
        self._tasks: set[asyncio.Task[None]] = set()
        self.head_address = ""
        """Where the head that proved itself is. Its name may still resolve to an earlier pod."""

    @contextlib.asynccontextmanager
    async def held(self, host: str) -> AsyncIterator[None]:
        with contextlib.ExitStack() as stack:
            if self._member.index != HEAD:
                self._keep(asyncio.create_task(self._join(host)))
            elif self._member.size > 1:
                self.head_address = host
                server = await asyncio.start_server(self._accept, host, HEARTBEAT_PORT, limit=_LINE_BYTES)
                stack.callback(server.close)
            try:
                yield
            finally:
                stack.close()
                for task in self._tasks:
                    task.cancel()
                await asyncio.gather(*self._tasks, return_exceptions=True)

    def _keep(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._keep(asyncio.create_task(self._admit(reader, writer)))

    async def _admit(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(*_FAILURES):
            async with asyncio.timeout(_CONNECT_SECONDS):
                await handshake.as_listener(reader, writer, self._membership, HEAD)
                first = _STANDINGS.validate_json(await reader.readuntil())
            # A member whose earlier self is still listed tries again, once that one has been missed.
            for index in first.keys() & self._roster.absent:
                self._say(f"Joined by {first[index].name}")
                self._roster.hear(first)
                await self._converse(reader, writer, index)

    async def _join(self, host: str) -> None:
        family, said = socket.AF_INET6 if ":" in host else socket.AF_INET, ""
        while not self._roster.formed:
            try:
                await self._dial(family)
            except _FAILURES as error:
                if said != (said := str(error) or "no answer"):
                    self._say(f"No head at {self._member.head} yet: {said}")
            await asyncio.sleep(RETRY_SECONDS)

    async def _dial(self, family: socket.AddressFamily) -> None:
        async with asyncio.timeout(_CONNECT_SECONDS):
            reader, writer = await asyncio.open_connection(
                self._member.head, HEARTBEAT_PORT, family=family, limit=_LINE_BYTES
            )
        with contextlib.closing(writer):
            async with asyncio.timeout(_CONNECT_SECONDS):
                await handshake.as_dialer(reader, writer, self._membership, HEAD)
            self.head_address = writer.get_extra_info("peername")[0]
            await self._converse(reader, writer, HEAD)

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, peer: int) -> None:
        speaking = asyncio.create_task(self._speak(writer))
        try:
            while True:
                patience = SILENCE_SECONDS if self._roster.was_ready else LOADING_SILENCE_SECONDS
                async with asyncio.timeout(patience):
                    self._roster.hear(_STANDINGS.validate_json(await reader.readuntil()))
        except TimeoutError:
            self._roster.lose(peer, f"was silent for {patience:g} s")
        except _FAILURES:
            self._roster.lose(peer, "went away")
        finally:
            speaking.cancel()
            if not writer.is_closing():
                writer.write(self._line())

    async def _speak(self, writer: asyncio.StreamWriter) -> None:
        line = b""

        def has_news() -> bool:
            return self._line() != line

        while not writer.is_closing():
            writer.write(line := self._line())
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(HEARTBEAT_SECONDS):
                    await self._roster.until(has_news)

    def _line(self) -> bytes:
        roster = self._roster
        return (
            _STANDINGS.dump_json(roster.standings if roster.index == HEAD else {roster.index: roster.own})
            + b"\n"
        )
