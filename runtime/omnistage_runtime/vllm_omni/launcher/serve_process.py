"""One running `vllm serve` command, as its launcher sees it: whether it has loaded, and why it failed."""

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
# The exit codes of a process that its parent has stopped.
_STOPPED_STATUSES = (0, -signal.SIGTERM, 128 + signal.SIGTERM)
# The hub client's errors for a missing model. The model itself was found before the command started, so they
# are about another repository that the model refers to.
_NO_MODEL_ERRORS = (
    "GatedRepoError",
    "RepositoryNotFoundError",
    "RevisionNotFoundError",
    "LocalEntryNotFoundError",
)
_EXIT_WAIT_SECONDS = 10
_LOG_DELAY_SECONDS = 0.1


class _ProcessFailure(NamedTuple):
    """The exit or failure of one of a command's processes, before the log is searched for its cause."""

    message: str
    status: int

    @classmethod
    def from_exit(cls, process_name: str, status: int) -> Self:
        return cls(children.describe_exit(process_name, status), status)


class ServeProcess:
    """The processes of one command, and the events that the plugin sends from inside them."""

    def __init__(self, member: Member, command: ServeCommand, env: LaunchEnv, monitor: MemberMonitor) -> None:
        self._member = member
        self._command = command
        self._env = env
        self._monitor = monitor
        self.stages: list[MemberStage] = [
            stage for stage in member.stages if command.stage_id in (None, stage.stage_id)
        ]
        self.name = ", ".join(stage.name for stage in self.stages)
        self.joins_late = command.joins_late
        self.plugin_loaded = asyncio.Event()
        self.loaded = asyncio.Event()
        """Set once all of its engines have loaded."""
        self.log = OutputLog(env.log)
        self._process: ChildProcess | None = None
        self._socket_path = env.folder / f"stage-{self.stages[0].stage_id}"
        self._receiving = contextlib.ExitStack()
        self._is_loaded_by_pid: dict[int, bool] = {}
        self._first_failure: asyncio.Future[StageExitError | _ProcessFailure] = asyncio.Future()

    async def start(self, zmq_key: str) -> None:
        self._receiving.enter_context(ipc.receiving(self._socket_path, self._handle))
        variables = self._env.variables(self._member) | self._command.env
        variables |= {ipc.SOCKET_VARIABLE: str(self._socket_path), zeromq.KEY_VARIABLE: zmq_key}
        arguments = [*_PROGRAM, *self._command.arguments]
        self._process = await ChildProcess.python(arguments, self._env.with_plugin(variables), self.log)

    def close_admission(self) -> None:
        """Make its API server reject new requests."""
        ipc.close_admission(self._socket_path)

    async def stop(self, grace_seconds: float) -> None:
        with self._receiving:
            if self._process:
                await self._process.stop(grace_seconds)

    async def watch(self, was_ready: Callable[[], bool]) -> NoReturn:
        """Raise StageExitError once any of its processes has exited or failed."""
        assert self._process
        exiting = asyncio.create_task(self._process.wait())
        try:
            either: list[asyncio.Future[Any]] = [exiting, self._first_failure]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if self._first_failure.done():
                failure = self._first_failure.result()
            else:
                failure = _ProcessFailure.from_exit("vLLM-Omni", exiting.result())
            if isinstance(failure, StageExitError):
                raise failure
            # A command that fails while it starts stops its engines first, and logs the cause afterwards.
            if failure.status in _STOPPED_STATUSES and not was_ready():
                await asyncio.wait([exiting], timeout=_EXIT_WAIT_SECONDS)
        finally:
            exiting.cancel()
        await asyncio.sleep(_LOG_DELAY_SECONDS)
        raise self._explain(failure)

    def failure(self, symptom: str, status: int = 1) -> StageExitError:
        """Return the error to exit with. If the log has an error, the message gives it before the symptom."""
        logged_error = self.log.root_error
        if logged_error.startswith(_NO_MODEL_ERRORS):
            status = wiring.EXIT_NO_MODEL
        cause = f"{logged_error} ({symptom})" if logged_error else symptom
        return StageExitError(f"{self.name}: {cause}", status, self.log.lines)

    def _explain(self, failure: _ProcessFailure) -> StageExitError:
        message, status = failure
        # A process that touches a page of a full /dev/shm gets SIGBUS, and has no error to log.
        if dev_shm.is_full():
            message += f" {dev_shm.FOLDER} is full."
        if status < 0 and status not in (-signal.SIGTERM, -signal.SIGABRT):
            # The signal left the process no time to log anything. So any error in the log is about some
            # request, and is not the cause.
            return StageExitError(f"{self.name}: {message}", children.failure_status(status), self.log.lines)
        return self.failure(message, 1 if status > 0 else children.failure_status(status))

    def _handle(self, event: ipc.IpcEvent, detail: Any) -> None:
        self.plugin_loaded.set()
        failure: StageExitError | _ProcessFailure | None = None
        match event:
            case "layout" | "no pipeline":
                failure = image.layout_error(self._member, detail)
            case "process exited":
                failure = _ProcessFailure.from_exit(*detail)
            case "engine failed":
                failure = _ProcessFailure(f"{detail} failed.", 1)
            case "payload dropped":
                failure = _ProcessFailure(f"{detail} could not write a payload to shared memory.", 1)
            case "engine started":
                self._is_loaded_by_pid.setdefault(detail, False)
            case "engine loaded":
                self._is_loaded_by_pid[detail] = True
                all_started = len(self._is_loaded_by_pid) >= self.stages[0].replicas
                if all_started and all(self._is_loaded_by_pid.values()):
                    self.loaded.set()
            case _:
                self._monitor.handle(event, detail)
        if failure and not self._first_failure.done():
            self._first_failure.set_result(failure)
