"""The heartbeat connections from each worker's launcher to the head's, which keep their CellStates equal.

vLLM-Omni's workers never watch their head, and its head takes 30 s to notice that a worker is gone. Here a
closed connection shows at once that a member has ended, and a silent connection shows a lost node.

Each line is a JSON object of member states by index. A worker sends its own state, and the head sends all
states. The handshake admits only members of the same cell and revision.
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
TIMEOUT_SECONDS = 12.0
LOADING_TIMEOUT_SECONDS = 120.0
"""The timeout until the cell is ready.

It is long, because reading weights can pause a whole container, and no request waits for a loading cell.
"""
RETRY_SECONDS = 0.5
_CONNECT_SECONDS = 3
_MAX_LINE_BYTES = 1 << 20

_STATES = TypeAdapter(dict[int, MemberState])
_CONNECTION_ERRORS = (OSError, EOFError, ValidationError)


class HeartbeatChannel:
    """One member's end of the heartbeat connections. The head listens, and a worker connects."""

    def __init__(
        self, member: Member, cell: CellState, membership: handshake.Membership, report: Callable[[str], None]
    ) -> None:
        self._member = member
        self._cell = cell
        self._membership = membership
        self._report = report
        self._tasks: set[asyncio.Task[None]] = set()
        self.head_address = ""
        """The IP address of the head that passed the handshake.

        Commands use it instead of the head's DNS name, which may still resolve to an earlier pod.
        """

    @contextlib.asynccontextmanager
    async def running(self, host: str) -> AsyncIterator[None]:
        """Exchange heartbeats in the background, as the member at this address."""
        with contextlib.ExitStack() as stack:
            if not self._cell.is_head:
                self._track(asyncio.create_task(self._join(host)))
            elif self._member.size > 1:
                self.head_address = host
                server = await asyncio.start_server(self._accept, host, HEARTBEAT_PORT, limit=_MAX_LINE_BYTES)
                stack.callback(server.close)
            try:
                yield
            finally:
                stack.close()
                for task in self._tasks:
                    task.cancel()
                await asyncio.gather(*self._tasks, return_exceptions=True)

    def _track(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._track(asyncio.create_task(self._serve_worker(reader, writer)))

    async def _serve_worker(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(*_CONNECTION_ERRORS):
            async with asyncio.timeout(_CONNECT_SECONDS):
                await handshake.as_listener(reader, writer, self._membership, HEAD)
                first = _STATES.validate_json(await reader.readuntil())
            # If a restarted worker's previous container is still listed as a member, this loop does nothing,
            # and the connection closes. The worker then retries.
            for index in first.keys() & self._cell.absent:
                self._report(f"Joined by {first[index].name}")
                self._cell.merge(first)
                await self._exchange(reader, writer, index)

    async def _join(self, host: str) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        reported_cause = ""
        while not self._cell.formed:
            try:
                await self._connect(family)
            except _CONNECTION_ERRORS as error:
                cause = str(error) or "no response"
                if cause != reported_cause:
                    reported_cause = cause
                    self._report(f"No head at {self._member.head} yet: {cause}")
            await asyncio.sleep(RETRY_SECONDS)

    async def _connect(self, family: socket.AddressFamily) -> None:
        async with asyncio.timeout(_CONNECT_SECONDS):
            reader, writer = await asyncio.open_connection(
                self._member.head, HEARTBEAT_PORT, family=family, limit=_MAX_LINE_BYTES
            )
        with contextlib.closing(writer):
            async with asyncio.timeout(_CONNECT_SECONDS):
                await handshake.as_dialer(reader, writer, self._membership, HEAD)
            self.head_address = writer.get_extra_info("peername")[0]
            await self._exchange(reader, writer, HEAD)

    async def _exchange(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, peer: int) -> None:
        """Send and receive heartbeats until the peer is lost."""
        sending = asyncio.create_task(self._send_heartbeats(writer))
        try:
            while True:
                timeout = TIMEOUT_SECONDS if self._cell.was_ready else LOADING_TIMEOUT_SECONDS
                async with asyncio.timeout(timeout):
                    self._cell.merge(_STATES.validate_json(await reader.readuntil()))
        except TimeoutError:
            self._cell.mark_lost(peer, f"sent no heartbeat for {timeout:g} s")
        except _CONNECTION_ERRORS:
            self._cell.mark_lost(peer, "disconnected")
        finally:
            sending.cancel()
            if not writer.is_closing():
                writer.write(self._heartbeat_line())

    async def _send_heartbeats(self, writer: asyncio.StreamWriter) -> None:
        """Send the state whenever it changes, and at least once in every heartbeat interval."""
        sent = b""

        def has_changed() -> bool:
            return self._heartbeat_line() != sent

        while not writer.is_closing():
            sent = self._heartbeat_line()
            writer.write(sent)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(HEARTBEAT_SECONDS):
                    await self._cell.until(has_changed)

    def _heartbeat_line(self) -> bytes:
        cell = self._cell
        states = cell.members if cell.is_head else {cell.index: cell.own}
        return _STATES.dump_json(states) + b"\n"
