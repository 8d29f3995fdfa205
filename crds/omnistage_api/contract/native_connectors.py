"""The native runtime's connectors: their names, and which keys of a connector's `extra` are its settings.

vLLM-Omni's connectors of the same names have more keys. Those are accepted with a warning, so that its deploy
files can be copied into a manifest. Any other key is passed to the engine that receives on the edge.
"""

from collections.abc import Callable
from typing import NamedTuple

from omnistage_api import Json, wiring

SHARED_MEMORY = "SharedMemoryConnector"
TCP = "TcpConnector"
MOONCAKE = "MooncakeTransferEngineConnector"
NIXL = "NixlConnector"


class ConnectorSetting(NamedTuple):
    """The rule for the value of one setting of a connector."""

    allows: Callable[[object], bool]
    remedy: str


_RDMA_SETTINGS = {
    "protocol": ConnectorSetting(lambda value: value in ("tcp", "rdma"), "use tcp or rdma"),
    "device_name": ConnectorSetting(
        lambda value: isinstance(value, str) and value.isprintable() and len(value) <= 1024,
        "name the RDMA devices in one string, with commas between",
    ),
}
_NIXL_BACKENDS = ConnectorSetting(lambda value: value == ["UCX"], "the native runtime has only [UCX]")
SETTINGS: dict[str | None, dict[str, ConnectorSetting]] = {
    None: {},
    SHARED_MEMORY: {},
    TCP: {},
    MOONCAKE: _RDMA_SETTINGS,
    NIXL: _RDMA_SETTINGS | {"backends": _NIXL_BACKENDS},
}
"""The settings of each connector, by its name. None stands for a connector that has no name."""

_IGNORED_KEYS_BY_REASON = {
    "each stage uses its own address, and gets those of its peers from the gateway": (
        "host zmq_port sender_host sender_zmq_port role agent_name"
    ),
    "each connection has a small area of host memory, of a fixed size": (
        "memory_pool_size memory_pool_device memory_type receive_device num_threads shm_threshold_bytes"
    ),
    "nothing polls, and a chunk is kept until its request or its connection ends": (
        "buffer_ttl_seconds lease_seconds transfer_timeout_s poll_interval_s handshake_timeout_ms "
        "metadata_query_timeout_ms handshake_max_wait_s handshake_retry_s connector_get_sleep_s "
        "connector_get_max_wait connector_get_max_wait_first_chunk"
    ),
    "async_chunk says whether chunks stream": "codec_streaming",
}
IGNORED_KEYS = {key: reason for reason, keys in _IGNORED_KEYS_BY_REASON.items() for key in keys.split()}
"""vLLM-Omni's settings that have no effect in the native runtime, each with the reason."""


def split_extra(written: Json, rdma: bool = False) -> tuple[wiring.EdgeConnector, Json]:
    """Split a connector of the deploy spec into its own settings, and the keys that are for the engine."""
    name = written.get("name")
    extra = written.get("extra") or {}
    own_keys = SETTINGS[name]
    settings: Json = {}
    if "protocol" in own_keys:
        settings["protocol"] = "rdma" if rdma else "tcp"
    settings |= {key: value for key, value in extra.items() if key in own_keys and value is not None}
    for_engine = {
        key: value for key, value in extra.items() if key not in own_keys and not is_ignored(name, key)
    }
    return wiring.EdgeConnector(name=name, settings=settings), for_engine


def is_ignored(name: str | None, key: str) -> bool:
    """Return whether a key of `extra` is dropped.

    Keys are dropped only from the connectors that vLLM-Omni also has. With any other connector, a user's
    engine may read the key.
    """
    return name not in (None, TCP) and key in IGNORED_KEYS
