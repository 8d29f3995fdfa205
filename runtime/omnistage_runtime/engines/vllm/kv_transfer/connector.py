"""The part of a transfer that runs inside vLLM: its scheduler names the blocks, and its workers copy them.

A request's `kv_transfer_params` hold a parcel's `addresses`, and how many of its first `tokens` that is for.
"""

import json
import logging
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from vllm.distributed import get_tensor_model_parallel_rank
from vllm.distributed.kv_transfer.kv_connector.v1 import base

from omnistage_runtime import warmup
from omnistage_runtime.engines.vllm.kv_transfer import blocks, buffers

logger = logging.getLogger(__name__)


class BlockCopy(NamedTuple):
    request_id: str
    addresses: list[list[str]]
    block_ids: list[int]
    skipped: int = 0
    """The blocks before these, which the receiver had in its own prefix cache."""


@dataclass
class StepMetadata(base.KVConnectorMetadata):  # type: ignore[misc]
    saves: list[BlockCopy] = field(default_factory=list)
    loads: list[BlockCopy] = field(default_factory=list)


class EdgeConnector(base.KVConnectorBase_V1):  # type: ignore[misc]
    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        self._sends = vllm_config.kv_transfer_config.is_kv_producer
        self._due: dict[str, Any] = {}
        self._step = StepMetadata()
        self._results = base.KVConnectorTransferResults()

    # In the scheduler. A request stays due until its one copy is ordered. So one that comes back after a
    # failed load, or after a preemption, is computed like any other.

    def on_new_request(self, request: Any) -> None:
        if request.kv_transfer_params and not warmup.is_synthetic(request.request_id):
            self._due[request.request_id] = request

    def request_finished(self, request: Any, block_ids: list[int]) -> tuple[bool, None]:
        self._due.pop(request.request_id, None)
        return False, None

    def get_num_new_matched_tokens(self, request: Any, num_computed_tokens: int) -> tuple[int, bool]:
        if self._sends or request.request_id not in self._due:
            return 0, False
        missing = max(request.kv_transfer_params["tokens"] - num_computed_tokens, 0)
        # Asynchronous, since only then do the blocks stay out of the prefix cache until they are sound.
        return missing, missing > 0

    def update_state_after_alloc(self, request: Any, allocated: Any, num_external_tokens: int) -> None:
        if not self._sends and self._due.pop(request.request_id, None) and num_external_tokens:
            skipped = self._count(request.kv_transfer_params["tokens"] - num_external_tokens)
            self._step.loads.append(self._copy(request, allocated.get_block_ids(), skipped))

    def build_connector_meta(self, scheduler_output: Any) -> StepMetadata:
        step, self._step = self._step, StepMetadata()
        for name, scheduled in scheduler_output.num_scheduled_tokens.items() if self._sends else ():
            request = self._due.get(name)
            if request and request.num_computed_tokens + scheduled >= request.kv_transfer_params["tokens"]:
                table = scheduler_output.kv_connector_block_state.get_block_ids(name)
                step.saves.append(self._copy(self._due.pop(name), table))
        return step

    def _copy(self, request: Any, table: tuple[list[int], ...], skipped: int = 0) -> BlockCopy:
        order = request.kv_transfer_params
        block_ids = table[0][skipped : self._count(order["tokens"])]
        return BlockCopy(request.request_id, order["addresses"], block_ids, skipped)

    def _count(self, tokens: int) -> int:
        return -(-tokens // int(self._kv_cache_config.kv_cache_groups[0].kv_cache_spec.block_size))

    # In each worker.

    def register_kv_caches(self, kv_caches: dict[str, Any]) -> None:
        self._rank = get_tensor_model_parallel_rank()
        try:
            self._blocks = blocks.PagedKvCache(kv_caches, self._vllm_config, self._kv_cache_config)
            report = self._blocks.layout
        except blocks.UnsupportedCacheError as error:
            report = {"unsupported": str(error)}
        if self._rank == 0:
            with buffers.attach(self._kv_transfer_config.kv_connector_extra_config["report"], "wb") as file:
                file.write(json.dumps(report).encode())

    def wait_for_save(self) -> None:
        """Runs in the step that ends the prompt, so the parcel is full before the stage sees a token."""
        for copy in self._get_connector_metadata().saves:
            try:
                with buffers.attach(copy.addresses[self._rank], "wb") as file:
                    self._blocks.save(copy.block_ids, file)
            except OSError as error:
                _explain(copy, error)

    def start_load_kv(self, forward_context: Any, **_: Any) -> None:
        for copy in self._get_connector_metadata().loads:
            self._results.finished_recving.add(copy.request_id)
            try:
                with buffers.attach(copy.addresses[self._rank], "rb") as file:
                    self._blocks.load(copy.block_ids, copy.skipped, file)
            except OSError as error:
                self._results.failed_recving.add(copy.request_id)
                _explain(copy, error)

    def get_transfer_results(self, finished_req_ids: set[str]) -> Any:
        results, self._results = self._results, base.KVConnectorTransferResults()
        return results

    def save_kv_layer(self, *_: Any, **__: Any) -> None:
        """Nothing happens layer by layer, so the model may run as one captured graph."""

    def wait_for_layer_load(self, layer_name: str) -> None:
        """See `save_kv_layer`."""


def _explain(copy: BlockCopy, error: OSError) -> None:
    """A parcel that is gone only means that its request was aborted."""
    if not isinstance(error, FileNotFoundError):
        logger.warning("The KV cache of %s could not be copied: %s", copy.request_id, error)
