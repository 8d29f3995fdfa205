from typing import Literal

from pydantic import Field

from omnistage_api import Json
from omnistage_api.v1alpha1 import base

KEY = "omni_kv_config"


class Criteria(base.SnakeModel):
    type: Literal["prefill_finished", "special_token"]
    token_id: int | None = Field(None, ge=0)
    stop_after_transfer: bool = True


class KvConfig(base.SnakeModel):
    need_send_cache: bool = False
    need_recv_cache: bool = False
    kv_transfer_criteria: Criteria | None = None
    """When the sender hands over. Unset, it does so at the end of its own request."""
    recv_timeout: float = Field(30, gt=0, le=100)
    """The seconds that the receiver gives a cache to arrive, from the sender's word that it is ready."""
    max_waiting_bytes: int = Field(4 << 30, ge=1)
    """The host memory of the caches that wait in this stage, to be sent or to be loaded."""

    @property
    def transfers(self) -> bool:
        return self.need_send_cache or self.need_recv_cache


def from_engine_args(engine_args: Json) -> KvConfig:
    return KvConfig.model_validate(engine_args.get(KEY, {}))
