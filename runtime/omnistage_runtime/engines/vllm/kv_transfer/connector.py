"""The `KVConnector` that runs inside vLLM. Its scheduler side chooses blocks, and its workers copy them.

A request's `kv_transfer_params` hold a buffer's `addresses`, and the number of `tokens` that it covers.
vLLM imports the connector by its module and class name, and calls its public methods.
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
    """An instruction to copy one request's blocks to or from its buffer."""

    request_id: str
    addresses: list[list[str]]
    block_ids: list[int]
    skipped: int = 0
    """The number of blocks before `block_ids` that are not loaded, as they are in the prefix cache."""


@dataclass
class StepMetadata(base.KVConnectorMetadata):  # type: ignore[misc]
    """The copies of one engine step, which vLLM sends from its scheduler to its workers."""

    saves: list[BlockCopy] = field(default_factory=list)
    loads: list[BlockCopy] = field(default_factory=list)


class BufferKvConnector(base.KVConnectorBase_V1):  # type: ignore[misc]
    """Saves a request's KV blocks to a `KvBuffer`, or loads them from one."""

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        self._is_sender = vllm_config.kv_transfer_config.is_kv_producer
        self._pending: dict[str, Any] = {}
        self._next_step = StepMetadata()
        self._results = base.KVConnectorTransferResults()

    # These methods run in the scheduler. A request is copied at most once, and is pending until that copy is
    # scheduled. So after a failed load or a preemption, vLLM computes its cache as for any other request.

    def on_new_request(self, request: Any) -> None:
        if request.kv_transfer_params and not warmup.is_synthetic(request.request_id):
            self._pending[request.request_id] = request

    def request_finished(self, request: Any, block_ids: list[int]) -> tuple[bool, None]:
        self._pending.pop(request.request_id, None)
        return False, None

    def get_num_new_matched_tokens(self, request: Any, num_computed_tokens: int) -> tuple[int, bool]:
        if self._is_sender or request.request_id not in self._pending:
            return 0, False
        missing = max(request.kv_transfer_params["tokens"] - num_computed_tokens, 0)
        # Only an asynchronous load keeps the blocks out of the prefix cache until they are filled.
        return missing, missing > 0

    def update_state_after_alloc(self, request: Any, allocated: Any, num_external_tokens: int) -> None:
        if not self._is_sender and self._pending.pop(request.request_id, None) and num_external_tokens:
            skipped = self._block_count(request.kv_transfer_params["tokens"] - num_external_tokens)
            self._next_step.loads.append(self._block_copy(request, allocated.get_block_ids(), skipped))

    def build_connector_meta(self, scheduler_output: Any) -> StepMetadata:
        step = self._next_step
        self._next_step = StepMetadata()
        if not self._is_sender:
            return step
        for request_id, scheduled in scheduler_output.num_scheduled_tokens.items():
            request = self._pending.get(request_id)
            if request and request.num_computed_tokens + scheduled >= request.kv_transfer_params["tokens"]:
                table = scheduler_output.kv_connector_block_state.get_block_ids(request_id)
                step.saves.append(self._block_copy(self._pending.pop(request_id), table))
        return step

    def _block_copy(self, request: Any, table: tuple[list[int], ...], skipped: int = 0) -> BlockCopy:
        params = request.kv_transfer_params
        block_ids = table[0][skipped : self._block_count(params["tokens"])]
        return BlockCopy(request.request_id, params["addresses"], block_ids, skipped)

    def _block_count(self, tokens: int) -> int:
        return -(-tokens // int(self._kv_cache_config.kv_cache_groups[0].kv_cache_spec.block_size))

    # These methods run in each worker.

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
        """Save the blocks in the step that ends the prompt. So the buffer is full before the first token."""
        for copy in self._get_connector_metadata().saves:
            try:
                with buffers.attach(copy.addresses[self._rank], "wb") as file:
                    self._blocks.save(copy.block_ids, file)
            except OSError as error:
                _log_failure(copy, error)

    def start_load_kv(self, forward_context: Any, **_: Any) -> None:
        for copy in self._get_connector_metadata().loads:
            self._results.finished_recving.add(copy.request_id)
            try:
                with buffers.attach(copy.addresses[self._rank], "rb") as file:
                    self._blocks.load(copy.block_ids, copy.skipped, file)
            except OSError as error:
                self._results.failed_recving.add(copy.request_id)
                _log_failure(copy, error)

    def get_transfer_results(self, finished_req_ids: set[str]) -> Any:
        results = self._results
        self._results = base.KVConnectorTransferResults()
        return results

    def save_kv_layer(self, *_: Any, **__: Any) -> None:
        """Do nothing. With no work between layers, the model can run as one captured graph."""

    def wait_for_layer_load(self, layer_name: str) -> None:
        """Do nothing. All layers are loaded in `start_load_kv`."""


def _log_failure(copy: BlockCopy, error: OSError) -> None:
    """Log a failed copy. A buffer that is gone only means that its request was aborted."""
    if not isinstance(error, FileNotFoundError):
        logger.warning("The KV cache of %s could not be copied: %s", copy.request_id, error)
