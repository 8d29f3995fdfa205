"""Mends what keeps upstream's own network connectors from streaming chunks, for users who configure them.

Each workaround names the releases that have the fault, and is applied to no others. Omnistage's own
connector needs none of them.
"""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import vllm_omni
from vllm_omni.distributed.omni_connectors.connectors import nixl_connector
from vllm_omni.distributed.omni_connectors.factory import OmniConnectorFactory
from vllm_omni.distributed.omni_connectors.model_runner import omni_connector_runtime
from vllm_omni.distributed.omni_connectors.utils.config import TRANSFER_ENGINE_CONNECTOR_NAMES


def bind_the_port_once() -> None:
    """Where the scheduler carries the chunks, the runner builds a connector too, on the same port."""
    upstream = omni_connector_runtime._should_create_payload_connector

    def should_create(config: Any) -> bool:
        return bool(upstream(config)) and not (_binds_a_port(config) and _scheduler_carries_chunks(config))

    omni_connector_runtime._should_create_payload_connector = should_create


def _binds_a_port(config: Any) -> bool:
    connector = getattr(config, "stage_connector_config", None) or {}
    return connector.get("name") in TRANSFER_ENGINE_CONNECTOR_NAMES


def _scheduler_carries_chunks(config: Any) -> bool:
    from vllm_omni.core.sched.omni_scheduling_coordinator import uses_native_mrv2_data_plane

    return bool(config.async_chunk) and not uses_native_mrv2_data_plane(
        config, use_v2_model_runner=config.use_v2_model_runner
    )


def give_connectors_their_stage_id() -> None:
    """The chunk adapter reads `stage_id`, which Mooncake's and Yuanrong's transfer engines do not set."""
    upstream = OmniConnectorFactory.create_connector

    def create_connector(spec: Any) -> Any:
        connector = upstream(spec)
        if not hasattr(connector, "stage_id"):
            connector.stage_id = spec.extra.get("stage_id")
        return connector

    OmniConnectorFactory.create_connector = staticmethod(create_connector)


def quieten_empty_polls() -> None:
    """NIXL logs an error whenever it polls for a chunk that does not exist yet."""

    def is_news(record: logging.LogRecord) -> bool:
        return record.msg != "NixlConnector get has invalid metadata for %s"

    nixl_connector.logger.addFilter(is_news)


class Workaround(NamedTuple):
    apply: Callable[[], None]
    releases: set[tuple[int, int]]


WORKAROUNDS = [
    Workaround(bind_the_port_once, {(0, 30), (0, 32)}),
    Workaround(give_connectors_their_stage_id, {(0, 30), (0, 32)}),  # 0.32 mends Mooncake's alone.
    Workaround(quieten_empty_polls, {(0, 30), (0, 32)}),
]


def apply() -> None:
    for workaround in WORKAROUNDS:
        if vllm_omni.__version_tuple__[:2] in workaround.releases:
            workaround.apply()
