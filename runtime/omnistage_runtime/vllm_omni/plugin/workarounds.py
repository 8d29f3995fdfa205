"""Mends faults of upstream's. Each workaround names the releases that have it, and is applied to no others.

Most let upstream's own network connectors stream chunks, for users who configure them. Omnistage's connector
needs only the first.
"""

import dataclasses
import logging
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from vllm_omni.core.sched.omni_scheduling_coordinator import (
    OmniSchedulingCoordinator,
    uses_native_mrv2_data_plane,
)
from vllm_omni.distributed.omni_connectors.connectors import nixl_connector
from vllm_omni.distributed.omni_connectors.factory import OmniConnectorFactory
from vllm_omni.distributed.omni_connectors.model_runner import omni_connector_runtime
from vllm_omni.distributed.omni_connectors.utils.config import TRANSFER_ENGINE_CONNECTOR_NAMES

from omnistage_runtime.vllm_omni import image


def tell_runner_v2_the_sender() -> None:
    """The scheduler has the runner fetch chunks, and leaves out the address that the head gave."""
    upstream = OmniSchedulingCoordinator._process_chunk_queue

    def process_chunk_queue(coordinator: Any, queue: Any, *arguments: Any) -> None:
        requests = {request.request_id: request for request in queue}
        upstream(coordinator, queue, *arguments)
        for handle in coordinator.pending_chunk_registrations:
            if handle.request_id in requests:
                handle.payload_sender_info = getattr(requests[handle.request_id], "payload_sender_info", None)

    OmniSchedulingCoordinator._process_chunk_queue = process_chunk_queue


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


def listen_where_the_head_says() -> None:
    """With `host: auto` a connector binds its default route's address, but the head advertises the pod's."""
    upstream = OmniConnectorFactory.create_connector

    def create_connector(spec: Any) -> Any:
        host = os.environ.get("OMNISTAGE_HOST")
        if host and spec.name in TRANSFER_ENGINE_CONNECTOR_NAMES and spec.extra.get("host") == "auto":
            spec = dataclasses.replace(spec, extra=spec.extra | {"host": host})
        return upstream(spec)

    OmniConnectorFactory.create_connector = staticmethod(create_connector)


def quieten_empty_polls() -> None:
    """NIXL logs an error whenever it polls for a chunk that does not exist yet."""

    def is_news(record: logging.LogRecord) -> bool:
        return record.msg != "NixlConnector get has invalid metadata for %s"

    nixl_connector.logger.addFilter(is_news)


def let_hunyuan_chat() -> None:
    """Chat needs a stage that owns the tokenizer, and HunyuanImage-3's AR stage does not say that it does."""
    if os.getpid() != os.getsid(0):
        return  # Only a command's own process reads the registry, which is slow to import.
    from vllm_omni.config.pipeline_registry import OMNI_PIPELINES

    for name in ("hunyuan_image_3_moe", "hunyuan_image3_ar"):
        first, *rest = OMNI_PIPELINES[name].stages
        stages = (dataclasses.replace(first, owns_tokenizer=True), *rest)
        OMNI_PIPELINES[name] = dataclasses.replace(OMNI_PIPELINES[name], stages=stages)


class Workaround(NamedTuple):
    apply: Callable[[], None]
    releases: set[str]


WORKAROUNDS = [
    Workaround(tell_runner_v2_the_sender, {"0.30", "0.32"}),
    Workaround(bind_the_port_once, {"0.30", "0.32"}),
    Workaround(give_connectors_their_stage_id, {"0.30", "0.32"}),  # 0.32 mends Mooncake's alone.
    Workaround(listen_where_the_head_says, {"0.30", "0.32"}),
    Workaround(quieten_empty_polls, {"0.30", "0.32"}),
    Workaround(let_hunyuan_chat, {"0.30", "0.32"}),  # 0.32 mends the two-stage pipeline alone.
]


def apply() -> None:
    release = image.release()
    for workaround in WORKAROUNDS:
        if release in workaround.releases:
            workaround.apply()
