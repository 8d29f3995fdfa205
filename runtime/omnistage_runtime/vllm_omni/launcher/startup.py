"""Starts a member's commands, each in its turn, and keeps them until one fails.

Upstream gives a worker 300 s to reach its head, and a stage measures its device's free memory as it loads. So
a worker starts only when the head can answer it, and a stage only when those before it on its devices have
loaded. The order cannot deadlock: the head's own stage loads first and needs no other, the head then takes
all the needed replicas side by side, and nothing that is needed waits for a late one.
"""

import asyncio
import contextlib
from collections.abc import Callable
from typing import NoReturn

from omnistage_api import wiring
from omnistage_api.contract.cell_member import MASTER_PORT, Member
from omnistage_runtime.process.children import StageExitError
from omnistage_runtime.vllm_omni import credentials, zeromq
from omnistage_runtime.vllm_omni.launcher import api_health, commands, draining, warmup
from omnistage_runtime.vllm_omni.launcher.cell_state import HEAD, CellState, LoadPhase
from omnistage_runtime.vllm_omni.launcher.environment import LaunchEnv
from omnistage_runtime.vllm_omni.launcher.monitor import MemberMonitor
from omnistage_runtime.vllm_omni.launcher.serve_process import ServeProcess

PLUGIN_SECONDS = 2


class MemberLauncher:
    """The vLLM-Omni commands of one member."""

    def __init__(self, member: Member, site: LaunchEnv, roster: CellState) -> None:
        self._member, self._site, self._roster = member, site, roster
        self._servers: list[ServeProcess] = []
        self._tasks = asyncio.TaskGroup()
        self._abandons_work = False
        self.monitor = MemberMonitor(member, site, roster)
        self.doing = ""
        """What it last said, which is what a start that takes too long was stuck on."""

    @property
    def last_lines(self) -> list[str]:
        """Of the command that started last."""
        return next((list(each.log.lines) for each in reversed(self._servers) if each.log.lines), [])

    def say(self, doing: str) -> None:
        self.doing = doing
        self._site.report(doing)

    async def run(self, model: str, head_address: Callable[[], str]) -> None:
        """Ends only by a group of StageExitError. It leaves the processes running, for `stop`."""
        roster = self._roster
        async with self._tasks:
            if roster.index != HEAD:
                await self._wait("the head to answer", lambda: HEAD in roster.standings)
                await self._wait("the other members to join", lambda: roster.formed)
                await self._wait("the head to take workers", lambda: roster.head.accepts)
            self._servers = self._prepare(model, head_address())
            self._tasks.create_task(self._watch_progress())
            if roster.index == HEAD:
                await self._start_head(self._servers[0])
            await self._load(LoadPhase.NEEDED)
            await self._wait(
                "the cell to load", lambda: roster.all_loaded(LoadPhase.NEEDED) and roster.head.serves
            )
            await self._load(LoadPhase.LATE)
            await self._wait("the rest of the cell", lambda: roster.started)
            if roster.index == HEAD:
                await self._warm_up()
            await self._wait("the warm-up request", lambda: roster.was_ready)
            self.say("Ready")

    async def drain(self) -> None:
        """The head's duty once any member is told to stop."""
        roster, site = self._roster, self._site
        await roster.until(lambda: roster.stopping)
        if roster.was_ready:
            self.say("Finishing the open requests")
            close = self._servers[0].close
            if not await draining.wait(site.timeouts, lambda: roster.own.api, close, site.api_port):
                self._abandons_work = True
                self.say(f"Out of time, with {roster.own.api.open} requests or videos left")
        roster.update(drained=True)

    async def stop(self, grace_seconds: float) -> None:
        """With work left it kills, so that a stream breaks, and cannot end as if it were whole."""
        grace_seconds = 0 if self._abandons_work else grace_seconds
        await asyncio.gather(*(server.stop(grace_seconds) for server in self._servers))

    async def _watch_progress(self) -> NoReturn:
        sign = await self.monitor.until_stalled()
        runs = ((stage, server) for server in self._servers for stage in server.stages)
        guilty = ((stage.name, server) for stage, server in runs if stage.stage_id == sign.stage_id)
        name, server = next(guilty, (self._servers[0].name, self._servers[0]))
        raise StageExitError(f"{name}: {sign.words}", wiring.EXIT_STALLED, server.log.lines)

    def _prepare(self, model: str, head_address: str) -> list[ServeProcess]:
        member, site = self._member, self._site
        deploy_file = site.folder / "deploy.yaml"
        deploy_file.write_text(commands.deploy_text(member, host=site.host), encoding="utf-8")
        planned = commands.for_member(
            member,
            model=model,
            deploy_file=str(deploy_file),
            host=site.host,
            head_address=head_address,
            api_port=site.api_port,
        )
        return [ServeProcess(member, command, site, self.monitor) for command in planned]

    async def _start_head(self, server: ServeProcess) -> None:
        roster = self._roster
        credentials.write_admin_header(self._site.admin_header_file)
        roster.update(zmq_key=zeromq.new_key())
        await self._start(server)
        self._tasks.create_task(api_health.watch(self._site.url(self._site.api_port), server, roster))
        if self._member.size == 1:
            await roster.until(lambda: roster.own.serves)
            server.loaded.set()
        else:
            await _listening(self._site.host, MASTER_PORT)
        await _check_plugin(server)
        if server.stages[0].execution_type == "diffusion":
            # The head loads such a stage before it answers any worker's handshake.
            await server.loaded.wait()
        roster.update(accepts=True)

    async def _warm_up(self) -> None:
        """A duplex server takes only sessions, whose input depends on the model."""
        switched_off = self._site.environment(self._member).get(warmup.SWITCH_VARIABLE) == "0"
        if not switched_off and self._member.deploy.get("session_mode") != "duplex":
            try:
                await warmup.run(self._site, self.say)
            except warmup.WarmUpError as error:
                raise self._servers[0].failure(str(error)) from None
        self._roster.update(warm=True)

    async def _load(self, round_: LoadPhase) -> None:
        roster, after = self._roster, self._member.after
        if after is not None:
            sharing = f"{roster.standings[after].name}, which shares a device with this pod"
            await self._wait(sharing, lambda: roster.standings[after].loaded >= round_)
        servers = [server for server in self._servers if server.joins_late == (round_ == LoadPhase.LATE)]
        turns = [self._take_turn(server, servers[:position]) for position, server in enumerate(servers)]
        await asyncio.gather(*map(self._tasks.create_task, turns))
        roster.update(loaded=round_)

    async def _take_turn(self, server: ServeProcess, earlier: list[ServeProcess]) -> None:
        for other in earlier:
            if set(other.stages[0].devices) & set(server.stages[0].devices):
                await other.loaded.wait()
        if self._roster.index != HEAD or earlier:
            await self._start(server)
        await server.loaded.wait()
        self._site.report(f"Loaded {server.name}")

    async def _start(self, server: ServeProcess) -> None:
        self.say(f"Loading {server.name}")
        await server.start(self._roster.head.zmq_key)
        self._tasks.create_task(server.watch(serving=lambda: self._roster.was_ready))

    async def _wait(self, what: str, condition: Callable[[], object]) -> None:
        if not condition():
            self.say(f"Waiting for {what}")
            await self._roster.until(condition)


async def _listening(host: str, port: int) -> None:
    while True:
        with contextlib.suppress(OSError):
            _, writer = await asyncio.open_connection(host, port)
            writer.close()
            return
        await asyncio.sleep(api_health.POLL_SECONDS)


async def _check_plugin(server: ServeProcess) -> None:
    """vLLM only logs a plugin that it cannot import, and then nothing would ever be seen to load."""
    try:
        await asyncio.wait_for(server.plugged.wait(), PLUGIN_SECONDS)
    except TimeoutError:
        raise server.failure("vLLM did not load Omnistage's plugin.", wiring.EXIT_WRONG_IMAGE) from None
