"""The connectors that an edge of a cell can use: what each can carry, and what it needs between pods."""

from typing import NamedTuple
from urllib.parse import urlsplit

from omnistage_api import Json
from omnistage_api.contract.cell_member import CONNECTOR, CONNECTOR_PORT

SHARED_MEMORY = "SharedMemoryConnector"
STORE = "MooncakeStoreConnector"


class ConnectorTraits(NamedTuple):
    """What one of the connectors of a cell can do, and which keys of `extra` are its settings."""

    listens: bool = False
    """Whether each sender opens a port, at the address that the head passes on to the receiver."""
    host_is_own_address: bool = False
    """Whether `host` is the process's own address."""
    can_receive_and_send: bool = True
    """Whether a middle stage can both receive and send through it."""
    can_feed_diffusion: bool = True
    """Whether a diffusion stage can wait on it for a payload."""
    protocol: str | None = None
    """The key that chooses between `rdma` and `tcp`."""
    servers: tuple[str, ...] = ()
    """The keys that name a server which all the pods share. A key that is unset means a server on
    loopback."""
    keys: tuple[str, ...] = ()
    """The keys of the connector's other settings. Any remaining key of `extra` is for the model."""


_MEMORY_POOL_KEYS = ("device_name", "memory_pool_size", "memory_pool_device")
_TRANSFER_ENGINE = ConnectorTraits(
    listens=True, host_is_own_address=True, can_receive_and_send=False, can_feed_diffusion=False
)
_TRAITS = {
    CONNECTOR: ConnectorTraits(listens=True, host_is_own_address=True),
    "NixlConnector": ConnectorTraits(listens=True, host_is_own_address=True, keys=("backends",)),
    "MooncakeTransferEngineConnector": _TRANSFER_ENGINE._replace(protocol="protocol", keys=_MEMORY_POOL_KEYS),
    "MoriTransferEngineConnector": _TRANSFER_ENGINE._replace(keys=("backend_type", *_MEMORY_POOL_KEYS)),
    "YuanrongTransferEngineConnector": _TRANSFER_ENGINE._replace(
        keys=("protocol", "rpc_port", *_MEMORY_POOL_KEYS)
    ),
    STORE: ConnectorTraits(
        host_is_own_address=True,
        can_feed_diffusion=False,
        protocol="proto",
        servers=("master", "metadata_server"),
    ),
    "YuanrongConnector": ConnectorTraits(can_feed_diffusion=False),
}
_FORMER_NAMES = {"MooncakeConnector": STORE}
# vLLM-Omni derives these for each process. A written value would apply to all of them.
_DERIVED_KEYS = ("role", "stage_id", "from_stage", "to_stage", "sender_host", "sender_zmq_port", "outgoing")


def traits_of(name: str) -> ConnectorTraits:
    """Return a connector's traits.

    An unknown connector comes from a plugin, and is assumed to have no limits.
    """
    return _TRAITS.get(_FORMER_NAMES.get(name, name), ConnectorTraits())


def own_settings(name: str, extra: Json) -> Json:
    """Return the keys of `extra` that configure the connector itself."""
    traits = traits_of(name)
    own = {"host", "zmq_port", *_DERIVED_KEYS, traits.protocol, *traits.servers, *traits.keys}
    return {key: value for key, value in extra.items() if key in own}


def adapt_to_pods(name: str, extra: Json, rdma: bool) -> Json:
    """Return a connector's `extra` as it must be in pods, whose addresses are not known in advance."""
    traits = traits_of(name)
    if traits.protocol and extra.get(traits.protocol) in (None, "rdma", "tcp"):
        extra = extra | {traits.protocol: "rdma" if rdma else "tcp"}
    if traits.host_is_own_address:
        extra = {key: value for key, value in extra.items() if key not in _DERIVED_KEYS} | {"host": "auto"}
    # Omnistage's connector has one base port for the whole cell, because a middle stage knows only the port
    # of its incoming edge.
    if traits.listens and (name == CONNECTOR or extra.get("zmq_port") is None):
        extra = extra | {"zmq_port": CONNECTOR_PORT}
    return extra


def why_local_only(name: str, extra: Json, rdma: bool) -> tuple[str, str] | None:
    """Return why the connector cannot reach another pod with these settings, and the remedy."""
    for key in traits_of(name).servers:
        if _is_loopback(extra.get(key)):
            return f"the {key} of {name} is on loopback, where each pod has its own", "name a Service there"
    if name == "MoriTransferEngineConnector":
        if extra.get("backend_type") == "xgmi":
            return f"{name} over XGMI joins only the devices of one pod", "set backend_type: rdma"
        if not rdma:
            return f"{name} has no TCP mode", "set spec.rdmaResource"
    return None


def _is_loopback(address: object) -> bool:
    text = str(address or "localhost")
    try:
        host = urlsplit(text if "//" in text else f"//{text}").hostname or ""
    except ValueError:
        return False
    return host in ("localhost", "::1", "0.0.0.0") or host.startswith("127.")
