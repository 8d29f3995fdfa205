"""Fixes for bugs in vLLM-Omni. Each is applied only to the releases that have the bug.

Most of them let vLLM-Omni's own network connectors stream chunks, for users who configure those. Omnistage's
connector needs only `pass_sender_info_to_runner_v2`.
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


def pass_sender_info_to_runner_v2() -> None:
    """Give model runner V2 the address of a request's sender.

    The scheduler tells the runner to fetch chunks, but leaves out the address that the head gave.
    """
    original = OmniSchedulingCoordinator._process_chunk_queue

    def process_chunk_queue(coordinator: Any, queue: Any, *arguments: Any) -> None:
        requests = {request.request_id: request for request in queue}
        original(coordinator, queue, *arguments)
        for handle in coordinator.pending_chunk_registrations:
            if handle.request_id in requests:
                handle.payload_sender_info = getattr(requests[handle.request_id], "payload_sender_info", None)

    OmniSchedulingCoordinator._process_chunk_queue = process_chunk_queue


def skip_duplicate_connector() -> None:
    """Build no connector in the runner if the scheduler carries the chunks. Both would bind one port."""
    original = omni_connector_runtime._should_create_payload_connector

    def should_create(config: Any) -> bool:
        return bool(original(config)) and not (_binds_a_port(config) and _scheduler_carries_chunks(config))

    omni_connector_runtime._should_create_payload_connector = should_create


def _binds_a_port(config: Any) -> bool:
    connector = getattr(config, "stage_connector_config", None) or {}
    return connector.get("name") in TRANSFER_ENGINE_CONNECTOR_NAMES


def _scheduler_carries_chunks(config: Any) -> bool:
    return bool(config.async_chunk) and not uses_native_mrv2_data_plane(
        config, use_v2_model_runner=config.use_v2_model_runner
    )


def set_connector_stage_id() -> None:
    """Set `stage_id` on Mooncake's and Yuanrong's transfer engines, because the chunk adapter reads it."""
    original = OmniConnectorFactory.create_connector

    def create_connector(spec: Any) -> Any:
        connector = original(spec)
        if not hasattr(connector, "stage_id"):
            connector.stage_id = spec.extra.get("stage_id")
        return connector

    OmniConnectorFactory.create_connector = staticmethod(create_connector)


def bind_connector_to_pod_address() -> None:
    """Replace `host: auto` by the pod's address, which is the one that the head advertises.

    The connector would otherwise bind the address of the default route.
    """
    original = OmniConnectorFactory.create_connector

    def create_connector(spec: Any) -> Any:
        host = os.environ.get("OMNISTAGE_HOST")
        if host and spec.name in TRANSFER_ENGINE_CONNECTOR_NAMES and spec.extra.get("host") == "auto":
            spec = dataclasses.replace(spec, extra=spec.extra | {"host": host})
        return original(spec)

    OmniConnectorFactory.create_connector = staticmethod(create_connector)


def silence_nixl_poll_errors() -> None:
    """Drop the error that NIXL logs whenever it polls for a chunk that does not exist yet."""

    def should_log(record: logging.LogRecord) -> bool:
        return record.msg != "NixlConnector get has invalid metadata for %s"

    nixl_connector.logger.addFilter(should_log)


def enable_hunyuan_chat() -> None:
    """Mark HunyuanImage-3's AR stage as the owner of the tokenizer. The chat route needs such a stage."""
    if os.getpid() != os.getsid(0):
        return  # Only a command's main process reads the registry, which is slow to import.
    from vllm_omni.config.pipeline_registry import OMNI_PIPELINES

    for name in ("hunyuan_image_3_moe", "hunyuan_image3_ar"):
        first, *rest = OMNI_PIPELINES[name].stages
        stages = (dataclasses.replace(first, owns_tokenizer=True), *rest)
        OMNI_PIPELINES[name] = dataclasses.replace(OMNI_PIPELINES[name], stages=stages)


class Workaround(NamedTuple):
    """A patch, with the minor releases of vLLM-Omni that need it."""

    apply: Callable[[], None]
    releases: set[str]


WORKAROUNDS = [
    Workaround(pass_sender_info_to_runner_v2, {"0.30", "0.32"}),
    Workaround(skip_duplicate_connector, {"0.30", "0.32"}),
    Workaround(set_connector_stage_id, {"0.30", "0.32"}),  # 0.32 fixes only Mooncake's.
    Workaround(bind_connector_to_pod_address, {"0.30", "0.32"}),
    Workaround(silence_nixl_poll_errors, {"0.30", "0.32"}),
    Workaround(enable_hunyuan_chat, {"0.30", "0.32"}),  # 0.32 fixes only the two-stage pipeline.
]


def apply() -> None:
    """Apply the workarounds that the installed release needs."""
    release = image.release()
    for workaround in WORKAROUNDS:
        if release in workaround.releases:
            workaround.apply()
