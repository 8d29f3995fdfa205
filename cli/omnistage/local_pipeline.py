"""Sets up the port, logs and environment for `omnistage run` and `omnistage generate -f`.

`omnistage_runtime.local` then starts the processes.
"""

import argparse
import os
import shutil
import socket
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from omnistage.errors import INVALID, CommandError
from omnistage_api.contract.gateway_settings import GatewaySettings
from omnistage_api.resolved import resolve
from omnistage_api.v1alpha1.pipeline import OmniPipeline, PipelineSpec
from omnistage_api.validation import spec_warnings
from omnistage_runtime.errors import StartError
from omnistage_runtime.gateway.common.api_keys import ApiKeys
from omnistage_runtime.gateway.common.options import GatewayOptions
from omnistage_runtime.gateway.http import listeners
from omnistage_runtime.launcher import supervision
from omnistage_runtime.local import cell, machine, native
from omnistage_runtime.process import tuning
from omnistage_runtime.process.children import StageExitError
from omnistage_runtime.telemetry import tracing
from omnistage_runtime.telemetry.logs import request_log_file

_RUNNERS = {"native": native.run, "vllm-omni": cell.run}


def serve(
    pipeline: OmniPipeline,
    options: argparse.Namespace,
    port: int,
    when_ready: supervision.PipelineUser,
    should_keep_logs: Callable[[], bool] = lambda: False,
    keys: ApiKeys | None = None,
) -> None:
    """Start the pipeline, and call `when_ready` with its URL.

    The pipeline serves until `when_ready` returns or a signal arrives.

    `options` supplies `--platform` and `--logs`. Temporary logs are removed, unless the pipeline has failed
    or `should_keep_logs` returns true.
    """
    spec = pipeline.spec
    resolved = resolve(spec)
    for warning in spec_warnings.warnings(resolved):
        print(f"Warning: {warning}", file=sys.stderr)
    _set_environment(spec)
    platform = options.platform or machine.installed_platform()
    gateway_options = _gateway_options(spec, keys)
    runner = _RUNNERS[resolved.runtime.name]
    tuning.raise_fd_limit()
    with _listen(port) as listener:
        logs = _log_folder(options.logs)
        name = pipeline.metadata.name
        print(f"Starting {name} on {platform}. Logs are in {logs}. Ctrl-C stops it.", flush=True)
        try:
            with tracing.exporting("omnistage-gateway"), request_log_file(logs / "gateway.log"):
                runner(resolved, listener, gateway_options, platform, logs, when_ready)
        except StartError as error:
            raise CommandError(str(error), INVALID) from None
        except StageExitError as error:
            raise CommandError(f"{error}\nThe stages' logs are in {logs}.") from None
    if should_keep_logs():
        print(f"The stages' logs are in {logs}.", file=sys.stderr)
    elif options.logs is None:
        shutil.rmtree(logs)


def _set_environment(spec: PipelineSpec) -> None:
    """Set the environment variables that the stage processes inherit."""
    if spec.model_cache.offline:
        os.environ["HF_HUB_OFFLINE"] = "1"
    if spec.tracing:
        for name, value in spec.tracing.variables().items():
            os.environ.setdefault(name, value)
    # By default, vLLM looks for the machine's external address, and listens there.
    os.environ.setdefault("VLLM_HOST_IP", machine.HOST)
    # vLLM starts `python -m` processes of its own, which would import from the working directory.
    os.environ["PYTHONSAFEPATH"] = "1"


def _gateway_options(spec: PipelineSpec, keys: ApiKeys | None) -> GatewayOptions:
    options = GatewayOptions(
        playground=True,
        media_hosts=tuple(spec.gateway.media_hosts),
        keys=keys,
        max_requests=spec.gateway.max_requests,
    )
    return options.with_settings(GatewaySettings.from_spec(spec))


def _listen(port: int) -> socket.socket:
    """Bind the port before any model loads, so that a conflict is reported at once."""
    try:
        return listeners.listen(port, machine.HOST)
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise CommandError(f"Cannot listen on port {port}: {cause}; use --port.") from None


def _log_folder(requested: Path | None) -> Path:
    if requested is None:
        return Path(tempfile.mkdtemp(prefix="omnistage-"))
    try:
        requested.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CommandError(f"{requested}: {error.strerror}", INVALID) from None
    return requested
