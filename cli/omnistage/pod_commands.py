"""What a pipeline's pods run: `omnistage gateway` and `stage`. Each imports only its own part."""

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
    drain = Timeouts.model_validate_json(options.timeouts).drain_seconds
    post = pod.GatewayConfig(
        options.config, options.revision, options.service, options.peers, drain, options.wake_seconds
    )
    with _starting(), tracing.exporting("omnistage-gateway"):
        keys = ApiKeys(options.api_keys) if options.api_keys else None
        chosen = GatewayOptions(options.playground, tuple(options.media_host), keys)
        chosen = chosen.with_settings(GatewaySettings.from_environment(os.environ))
        pod.run(post, chosen._replace(max_requests=options.max_requests or chosen.max_requests))


def stage(options: argparse.Namespace) -> int:
    init.block_stop_signals()
    from omnistage_api.v1alpha1.policies import Timeouts
    from omnistage_runtime.launcher import pod

    with _starting():
        return pod.run(
            options.config, options.revision, options.host, Timeouts.model_validate_json(options.timeouts)
        )


def launcher_copy(options: argparse.Namespace) -> None:
    from omnistage_runtime.vllm_omni import bundle

    with _starting():
        bundle.write(options.folder)


@contextlib.contextmanager
def _starting() -> Iterator[None]:
    from omnistage_runtime.errors import StartError

    try:
        yield
    except (StartError, OSError) as error:
        raise CommandError(str(error)) from None
