"""`omnistage run`, and the local pipeline that `omnistage generate -f` shares with it."""

import argparse
import asyncio
import os
import shutil
import socket
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from omnistage import files
from omnistage.errors import INVALID, CommandError
from omnistage_api.contract.gateway_settings import GatewaySettings
from omnistage_api.resolved import resolve
from omnistage_api.v1alpha1.pipeline import OmniPipeline
from omnistage_api.validation import spec_warnings
from omnistage_runtime.errors import StartError
from omnistage_runtime.gateway.common.api_keys import ApiKeys
from omnistage_runtime.gateway.common.options import GatewayOptions
from omnistage_runtime.gateway.http import listeners
from omnistage_runtime.launcher import supervision
from omnistage_runtime.local import cell, native
from omnistage_runtime.process import tuning
from omnistage_runtime.process.children import StageExitError
from omnistage_runtime.telemetry import tracing
from omnistage_runtime.telemetry.logs import request_log_file

_RUNTIMES = {"native": native.run, "vllm-omni": cell.run}


def run(options: argparse.Namespace) -> None:
    pipeline = only_pipeline(options)
    name = resolve(pipeline.spec).graph.served_model_name

    async def announce(url: str) -> None:
        print(f"Serving the model {name!r} at {url}", flush=True)
        print(f"Try it in a browser at {url.removesuffix('v1')}", flush=True)
        try:
            await asyncio.Future()
        finally:
            print("Stopping once open requests have ended. Ctrl-C stops at once.", flush=True)

    if pipeline.spec.gateway.api_key_secret and not options.api_keys:
        print("Warning: `run` reads no Secret, so it asks for no key without --api-keys.", file=sys.stderr)
    serve(pipeline, options, options.port, announce, keys=_keys(options.api_keys))


def _keys(path: Path | None) -> ApiKeys | None:
    try:
        return ApiKeys(path) if path else None
    except StartError as error:
        raise CommandError(str(error), INVALID) from None


def only_pipeline(options: argparse.Namespace) -> OmniPipeline:
    pipeline, *others = files.pipelines(options)
    if others:
        raise CommandError(
            f"{options.file}: holds {len(others) + 1} pipelines; `{options.command}` serves one.", INVALID
        )
    return pipeline


def serve(
    pipeline: OmniPipeline,
    options: argparse.Namespace,
    port: int,
    use: supervision.PipelineUser,
    needs_logs: Callable[[], bool] = lambda: False,
    keys: ApiKeys | None = None,
) -> None:
    """Serve until `use` returns or a signal comes. Temporary logs are removed, unless they are needed."""
    resolved = resolve(pipeline.spec)
    for warning in spec_warnings.warnings(resolved):
        print(f"Warning: {warning}", file=sys.stderr)
    if pipeline.spec.model_cache.offline:
        os.environ["HF_HUB_OFFLINE"] = "1"
    if pipeline.spec.tracing:
        os.environ.update(pipeline.spec.tracing.variables() | dict(os.environ))
    # Left to itself, vLLM looks for the machine's outward address, and listens there.
    os.environ.setdefault("VLLM_HOST_IP", native.HOST)
    # vLLM starts `python -m` processes of its own, which would import from the working directory.
    os.environ["PYTHONSAFEPATH"] = "1"
    platform = options.platform or native.installed_platform()
    gateway = pipeline.spec.gateway
    front = GatewayOptions(
        playground=True, media_hosts=tuple(gateway.media_hosts), keys=keys, max_requests=gateway.max_requests
    )
    front = front.with_settings(GatewaySettings.from_spec(pipeline.spec))
    tuning.raise_fd_limit()
    with _listen(port) as listener:
        logs = _log_folder(options.logs)
        print(
            f"Starting {pipeline.metadata.name} on {platform}. Logs are in {logs}. Ctrl-C stops it.",
            flush=True,
        )
        try:
            with tracing.exporting("omnistage-gateway"), request_log_file(logs / "gateway.log"):
                _RUNTIMES[resolved.runtime.name](resolved, listener, front, platform, logs, use)
        except StartError as error:
            raise CommandError(str(error), INVALID) from None
        except StageExitError as error:
            raise CommandError(f"{error}\nThe stages' logs are in {logs}.") from None
    if needs_logs():
        print(f"The stages' logs are in {logs}.", file=sys.stderr)
    elif options.logs is None:
        shutil.rmtree(logs)


def _listen(port: int) -> socket.socket:
    """Take the port before any model loads, so that a clash costs no wait."""
    try:
        return listeners.listen(port, native.HOST)
    except OSError as error:
        raise CommandError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}; use --port."
        ) from None


def _log_folder(given: Path | None) -> Path:
    if given is None:
        return Path(tempfile.mkdtemp(prefix="omnistage-"))
    try:
        given.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CommandError(f"{given}: {error.strerror}", INVALID) from None
    return given
