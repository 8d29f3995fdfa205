"""The commands that a pipeline's pods run: `omnistage gateway`, `stage` and `launcher-copy`.

Each command imports only the modules that it uses, to save the pod's memory and start-up time.
"""

import argparse
import contextlib
import logging
import os
from collections.abc import Iterator

from omnistage.errors import CommandError
from omnistage_runtime.process import init


def gateway(options: argparse.Namespace) -> None:
    # The imports take seconds on a busy node, and the pod may be deleted meanwhile.
    init.block_stop_signals()
    from omnistage_api.contract.gateway_settings import GatewaySettings
    from omnistage_api.v1alpha1.policies import Timeouts
    from omnistage_runtime.gateway import pod
    from omnistage_runtime.gateway.common.api_keys import ApiKeys
    from omnistage_runtime.gateway.common.options import GatewayOptions
    from omnistage_runtime.telemetry import tracing

    logging.getLogger("omnistage_runtime").setLevel(logging.INFO)
    drain_seconds = Timeouts.model_validate_json(options.timeouts).drain_seconds
    config = pod.GatewayConfig(
        directory=options.config,
        revision=options.revision,
        service=options.service,
        peers=options.peers,
        drain_seconds=drain_seconds,
        wake_seconds=options.wake_seconds,
    )
    with _reporting_start_errors(), tracing.exporting("omnistage-gateway"):
        keys = ApiKeys(options.api_keys) if options.api_keys else None
        gateway_options = GatewayOptions(
            playground=options.playground, media_hosts=tuple(options.media_host), keys=keys
        )
        gateway_options = gateway_options.with_settings(GatewaySettings.from_environment(os.environ))
        if options.max_requests:
            gateway_options = gateway_options._replace(max_requests=options.max_requests)
        pod.run(config, gateway_options)


def stage(options: argparse.Namespace) -> int:
    init.block_stop_signals()
    from omnistage_api.v1alpha1.policies import Timeouts
    from omnistage_runtime.launcher import pod

    timeouts = Timeouts.model_validate_json(options.timeouts)
    with _reporting_start_errors():
        return pod.run(options.config, options.revision, options.host, timeouts)


def launcher_copy(options: argparse.Namespace) -> None:
    from omnistage_runtime.vllm_omni import bundle

    with _reporting_start_errors():
        bundle.write(options.folder)


@contextlib.contextmanager
def _reporting_start_errors() -> Iterator[None]:
    from omnistage_runtime.errors import StartError

    try:
        yield
    except (StartError, OSError) as error:
        raise CommandError(str(error)) from None
