"""What both sides of a KV cache transfer have: the configuration, the cache layout and the buffer pool."""

import contextlib
import hashlib
import json
from pathlib import Path

from vllm.config import KVTransferConfig

from omnistage_api import Json
from omnistage_api.contract import kv_config
from omnistage_runtime.engines.base import Context
from omnistage_runtime.engines.vllm import base
from omnistage_runtime.engines.vllm.kv_transfer import buffers, connector, metrics
from omnistage_runtime.errors import StartError


class KvEndpoint:
    """One stage's end of KV cache transfers.

    Create it before vLLM starts, pass its `vllm_arguments` to vLLM, and then call `read_layout`.
    """

    layout: Json
    """The format of this stage's cache. Stages whose layouts are equal can use each other's blocks."""

    def __init__(self, context: Context) -> None:
        self.config = kv_config.from_engine_args(context.settings.engine_args)
        self.pool = buffers.KvBufferPool(self.config.max_waiting_bytes)
        # The first worker writes its cache's layout here as it starts.
        self._layout_report = buffers.KvBuffer(ranks=1)
        metrics.WAITING.labels(context.stage.model_stage).set_function(self.pool.used_bytes)

    def vllm_arguments(self) -> Json:
        """Return the engine arguments that install the connector."""
        transfer = {
            "kv_connector": connector.BufferKvConnector.__name__,
            "kv_connector_module_path": connector.__name__,
            "kv_role": "kv_producer" if self.config.need_send_cache else "kv_consumer",
            "kv_load_failure_policy": "recompute",
            "kv_connector_extra_config": {"report": self._layout_report.addresses()[0]},
        }
        return {"kv_transfer_config": KVTransferConfig(**transfer), "disable_hybrid_kv_cache_manager": True}

    def read_layout(self, engine: base.VllmEngine) -> None:
        """Set `layout` from the worker's report. Raise `StartError` if the cache cannot be transferred."""
        stage = engine.context.stage
        vllm_config = engine.llm.vllm_config
        with contextlib.closing(self._layout_report):
            report = json.loads(b"".join(self._layout_report.pieces(1 << 20)))
        if reason := report.get("unsupported"):
            raise StartError(
                f"The KV cache of {stage.model} cannot be transferred: {reason}; remove {kv_config.KEY}."
            )
        self.layout = report | {
            "model": stage.model,
            "revision": _commit(engine.folder) or stage.model_revision,
            "config": _digest(engine.model_config),
            # Some models choose their rotary embedding by the context length.
            "max_model_len": vllm_config.model_config.max_model_len,
            "ranks": vllm_config.parallel_config.tensor_parallel_size,
        }

    def allocate(self, tokens: int) -> contextlib.AbstractContextManager[buffers.KvBuffer]:
        """Queue a buffer for the cache of this many tokens."""
        blocks = -(-tokens // self.layout["block_size"])
        return self.pool.allocate(self.layout["ranks"], blocks * self.layout["block_bytes"])


def transfer_params(buffer: buffers.KvBuffer, tokens: int) -> Json:
    """Return the `extra_args` that make vLLM save or load the cache of a prompt's first tokens."""
    return {"kv_transfer_params": {"addresses": buffer.addresses(), "tokens": tokens}}


def _commit(folder: Path) -> str | None:
    """Return the model's commit hash, if the folder is in the hub's cache.

    A branch name would not identify the weights, because the branch may move between the starts of two pods.
    """
    return next((path.name for path in (folder, *folder.parents) if path.parent.name == "snapshots"), None)


def _digest(model_config: Json) -> str:
    relevant = {key: value for key, value in model_config.items() if key != "_name_or_path"}
    return hashlib.sha256(json.dumps(relevant, sort_keys=True).encode()).hexdigest()[:16]
