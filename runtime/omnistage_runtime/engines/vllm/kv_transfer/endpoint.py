"""What both ends of a transfer have: the layout of their own cache, and room for caches that wait."""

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
    """Make it before vLLM starts, give vLLM its `arguments`, and then call `survey`."""

    layout: Json
    """The handshake. Stages whose layouts are equal can use each other's blocks."""

    def __init__(self, context: Context) -> None:
        self.config = kv_config.from_engine_args(context.settings.engine_args)
        self.pool = buffers.KvBufferPool(self.config.max_waiting_bytes)
        self._report = buffers.KvBuffer(ranks=1)
        metrics.WAITING.labels(context.stage.model_stage).set_function(self.pool.used_bytes)

    def arguments(self) -> Json:
        transfer = {
            "kv_connector": connector.EdgeConnector.__name__,
            "kv_connector_module_path": connector.__name__,
            "kv_role": "kv_producer" if self.config.need_send_cache else "kv_consumer",
            "kv_load_failure_policy": "recompute",
            "kv_connector_extra_config": {"report": self._report.addresses()[0]},
        }
        return {"kv_transfer_config": KVTransferConfig(**transfer), "disable_hybrid_kv_cache_manager": True}

    def read_layout(self, engine: base.VllmEngine) -> None:
        stage, started = engine.context.stage, engine.llm.vllm_config
        with contextlib.closing(self._report):
            report = json.loads(b"".join(self._report.pieces(1 << 20)))
        if why := report.get("unsupported"):
            raise StartError(
                f"The KV cache of {stage.model} cannot be transferred: {why}; remove {kv_config.KEY}."
            )
        self.layout = report | {
            "model": stage.model,
            "revision": _commit(engine.folder) or stage.model_revision,
            "config": _digest(engine.model_config),
            # Some models choose their rotary embedding by it.
            "max_model_len": started.model_config.max_model_len,
            "ranks": started.parallel_config.tensor_parallel_size,
        }

    def allocate(self, tokens: int) -> contextlib.AbstractContextManager[buffers.KvBuffer]:
        blocks = -(-tokens // self.layout["block_size"])
        return self.pool.allocate(self.layout["ranks"], blocks * self.layout["block_bytes"])


def transfer_params(buffer: buffers.KvBuffer, tokens: int) -> Json:
    """The `extra_args` that have vLLM save or load a prompt's first tokens."""
    return {"kv_transfer_params": {"addresses": buffer.addresses(), "tokens": tokens}}


def _commit(folder: Path) -> str | None:
    """A branch may have moved between two pods' starts. The hub's cache names a folder by its commit."""
    return next((each.name for each in (folder, *folder.parents) if each.parent.name == "snapshots"), None)


def _digest(model_config: Json) -> str:
    shaping = {key: value for key, value in model_config.items() if key != "_name_or_path"}
    return hashlib.sha256(json.dumps(shaping, sort_keys=True).encode()).hexdigest()[:16]
