"""The native runtime's `omni_kv_config`, with which one stage sends its KV cache to the next."""

from typing import Literal

from pydantic import Field

from omnistage_api import Json
from omnistage_api.v1alpha1 import base

KEY = "omni_kv_config"


class TransferCriteria(base.SnakeModel):
    """The point in a request at which the sender transfers its KV cache."""

    type: Literal["prefill_finished", "special_token"]
    token_id: int | None = Field(None, ge=0)
    stop_after_transfer: bool = True


class KvConfig(base.SnakeModel):
    """The `omni_kv_config` of one stage."""

    need_send_cache: bool = False
    need_recv_cache: bool = False
    kv_transfer_criteria: TransferCriteria | None = None
    """When the sender transfers the cache. If unset, it does so at the end of its own request."""
    recv_timeout: float = Field(30, gt=0, le=100)
    """The seconds that the receiver waits for a cache, after the sender has said that it is ready."""
    max_waiting_bytes: int = Field(4 << 30, ge=1)
    """The limit on host memory for the caches that wait in this stage to be sent or loaded."""

    @property
    def transfers(self) -> bool:
        return self.need_send_cache or self.need_recv_cache


def from_engine_args(engine_args: Json) -> KvConfig:
    """Return a stage's settings, or the defaults if it has none. Raises pydantic's ValidationError."""
    return KvConfig.model_validate(engine_args.get(KEY, {}))
