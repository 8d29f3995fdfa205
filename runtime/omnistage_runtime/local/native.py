"""Runs a `native` pipeline on this machine: a process for each stage replica, and the gateway."""

import contextlib
import secrets
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path

from omnistage_api import wiring
from omnistage_api.platforms import Platform
from omnistage_api.resolved import ResolvedPipeline
from omnistage_runtime.connectors import handshake
from omnistage_runtime.gateway import server
from omnistage_runtime.gateway.common.options import GatewayOptions
from omnistage_runtime.gateway.native.backend import NativeBackend
from omnistage_runtime.gateway.native.pool import ReplicaPool
from omnistage_runtime.launcher import supervision
from omnistage_runtime.launcher.stage_process import StageProcess
from omnistage_runtime.local.machine import GRACE_SECONDS, HOST, progress_printer, url
from omnistage_runtime.local.replica_processes import LocalReplica, ReplicaProcesses
from omnistage_runtime.stage.control import StageAssignment


def run(
    resolved: ResolvedPipeline,
    listener: socket.socket,
    options: GatewayOptions,
    platform: Platform,
    logs: Path,
    use: supervision.PipelineUser,
) -> None:
    """Serve until `use` returns or a signal comes. Raises StageExitError if a stage is lost."""
    with tempfile.TemporaryDirectory() as private, contextlib.ExitStack() as files:
        membership = handshake.Membership("local", Path(private, wiring.TOKEN_FILE))
        membership.token_file.write_text(secrets.token_hex())
        pipeline = _LocalPipeline(resolved, platform, membership, logs, files)
        supervision.supervise(
            lambda supervisor: pipeline.serve(supervisor, listener, options, use), GRACE_SECONDS
        )


class _LocalPipeline:
    def __init__(
        self,
        resolved: ResolvedPipeline,
        platform: Platform,
        membership: handshake.Membership,
        logs: Path,
        files: contextlib.ExitStack,
    ) -> None:
        self._resolved = resolved
        self._graph = resolved.graph
        self._platform = platform
        self._membership = membership
        self._logs = logs
        self._files = files
        self._print_progress = progress_printer()

    async def serve(
        self,
        supervisor: supervision.Supervisor,
        listener: socket.socket,
        options: GatewayOptions,
        use: supervision.PipelineUser,
    ) -> None:
        replicas = ReplicaPool(self._graph, self._membership)
        async with replicas.connecting():
            await ReplicaProcesses(supervisor, HOST, replicas.update).start(list(self._replicas()))
            await replicas.has_been_ready.wait()
            drain_seconds = self._resolved.spec.timeouts.drain_seconds
            serving = server.serve(NativeBackend(replicas), options, listener, drain_seconds)
            await supervision.serve_during(serving, use, url(listener))

    def _replicas(self) -> Iterator[LocalReplica]:
        for stage in self._graph.stages:
            platform = "cpu" if self._resolved.is_cpu_stage(stage.stage_id) else self._platform
            entry = self._resolved.entry_on(stage.model_stage, platform)
            sized = self._resolved.sizing(platform, entry).stages[stage.stage_id]
            for replica in range(sized.replicas):
                devices = [] if platform == "cpu" else sized.replica_devices(replica)
                label = stage.model_stage + (f"-{replica}" if sized.replicas > 1 else "")
                yield self._replica(label, sized.settings(platform, devices or None))

    def _replica(self, label: str, settings: wiring.StageSettings) -> LocalReplica:
        assignment = StageAssignment(
            graph=self._graph,
            settings=settings,
            revision=self._membership.revision,
            token_file=self._membership.token_file,
            host=HOST,
            timeouts=self._resolved.spec.timeouts,
        )
        log = self._files.enter_context((self._logs / f"{label}.log").open("wb", buffering=0))

        def report(message: str) -> None:
            self._print_progress(f"{label}: {message}")

        return LocalReplica(label, settings, lambda: StageProcess(assignment, report, log.write), report)
