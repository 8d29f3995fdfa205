"""One `vllm serve` command as its launcher sees it: whether it has loaded, and what killed it."""

import asyncio
import contextlib
import signal
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, Self

from omnistage_api import wiring
from omnistage_api.contract.cell_member import Member, MemberStage
from omnistage_runtime.process import children, dev_shm
from omnistage_runtime.process.children import ChildProcess, StageExitError
from omnistage_runtime.process.output import OutputLog
from omnistage_runtime.vllm_omni import image, ipc, zeromq
from omnistage_runtime.vllm_omni.launcher.commands import ServeCommand
from omnistage_runtime.vllm_omni.launcher.environment import LaunchEnv
from omnistage_runtime.vllm_omni.launcher.monitor import MemberMonitor

_PROGRAM = ("-m", "omnistage_runtime.vllm_omni.serve")
# How a process ends when its parent stops it.
_ORDERLY = (0, -signal.SIGTERM, 128 + signal.SIGTERM)
# The hub client's errors, for a repository that the model only refers to.
_NO_MODEL = ("GatedRepoError", "RepositoryNotFoundError", "RevisionNotFoundError", "LocalEntryNotFoundError")
_LAST_WORDS_SECONDS = 10
_LOG_DELAY_SECONDS = 0.1


class _Death(NamedTuple):
    what: str
    status: int

    @classmethod
    def of(cls, process: str, status: int) -> Self:
        return cls(children.describe_exit(process, status), status)


class ServeProcess:
    """One command's processes, and the reports of the plugin inside them."""

    def __init__(
        self, member: Member, command: ServeCommand, site: LaunchEnv, monitor: MemberMonitor
    ) -> None:
        self._member, self._command, self._site, self._monitor = member, command, site, monitor
        self.stages: list[MemberStage] = [s for s in member.stages if command.stage_id in (None, s.stage_id)]
        self.joins_late = command.joins_late
        self.name = ", ".join(stage.name for stage in self.stages)
        self.plugged, self.loaded = asyncio.Event(), asyncio.Event()
        self.log = OutputLog(site.log)
        self._process: ChildProcess | None = None
        self._address = site.folder / f"stage-{self.stages[0].stage_id}"
        self._inbox = contextlib.ExitStack()
        self._engines: dict[int, bool] = {}
        self._trouble: asyncio.Future[StageExitError | _Death] = asyncio.Future()

    async def start(self, zmq_key: str) -> None:
        self._inbox.enter_context(ipc.receiving(self._address, self._hear))
        own = {ipc.VARIABLE: str(self._address), zeromq.KEY_VARIABLE: zmq_key}
        env = self._site.environment(self._member) | self._command.env | own
        arguments = [*_PROGRAM, *self._command.arguments]
        self._process = await ChildProcess.python(arguments, self._site.with_plugin(env), self.log)

    def close(self) -> None:
        """Have it refuse new work."""
        ipc.close(self._address)

    async def stop(self, grace_seconds: float) -> None:
        with self._inbox:
            if self._process:
                await self._process.stop(grace_seconds)

    async def watch(self, serving: Callable[[], bool]) -> NoReturn:
        """Raise StageExitError once any of its processes has ended."""
        assert self._process
        exiting = asyncio.create_task(self._process.wait())
        try:
            either: list[asyncio.Future[Any]] = [exiting, self._trouble]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            trouble = (
                self._trouble.result() if self._trouble.done() else _Death.of("vLLM-Omni", exiting.result())
            )
            if isinstance(trouble, StageExitError):
                raise trouble
            # A command that fails while it starts stops its engines first, and says why afterwards.
            if trouble.status in _ORDERLY and not serving():
                await asyncio.wait([exiting], timeout=_LAST_WORDS_SECONDS)
        finally:
            exiting.cancel()
        await asyncio.sleep(_LOG_DELAY_SECONDS)
        raise self._explain(*trouble)

    def failure(self, what: str, status: int = 1) -> StageExitError:
        """The error in the log says more than `what` happened, so it goes first."""
        error = self.log.root_error
        if error.startswith(_NO_MODEL):
            status = wiring.EXIT_NO_MODEL
        return StageExitError(
            f"{self.name}: {f'{error} ({what})' if error else what}", status, self.log.lines
        )

    def _explain(self, what: str, status: int) -> StageExitError:
        # A process that touches a page for which there is no room gets SIGBUS, and no error to log.
        if dev_shm.is_full():
            what += f" {dev_shm.FOLDER} is full."
        if status < 0 and status not in (-signal.SIGTERM, -signal.SIGABRT):
            # It had no time to log anything, so an error in the log is some request's.
            return StageExitError(f"{self.name}: {what}", children.failure_status(status), self.log.lines)
        return self.failure(what, 1 if status > 0 else children.failure_status(status))

    def _hear(self, event: ipc.IpcEvent, detail: Any) -> None:
        self.plugged.set()
        trouble: StageExitError | _Death | None = None
        match event:
            case "layout" | "no pipeline":
                trouble = image.layout_error(self._member, detail)
            case "ended":
                trouble = _Death.of(*detail)
            case "failed":
                trouble = _Death(f"{detail} failed.", 1)
            case "engine":
                self._engines.setdefault(detail, False)
            case "loaded":
                self._engines[detail] = True
                if all(self._engines.values()) and len(self._engines) >= self.stages[0].replicas:
                    self.loaded.set()
            case "dropped":
                trouble = _Death(f"{detail} could not write a payload to shared memory.", 1)
            case _:
                self._monitor.hear(event, detail)
        if trouble and not self._trouble.done():
            self._trouble.set_result(trouble)
