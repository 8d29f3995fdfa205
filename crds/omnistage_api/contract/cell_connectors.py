"""The connectors that an edge of a cell can have: what each can carry, and what it needs to leave a pod."""

from typing import NamedTuple
from urllib.parse import urlsplit

from omnistage_api import Json
from omnistage_api.contract.cell_member import CONNECTOR, CONNECTOR_PORT

SHARED_MEMORY = "SharedMemoryConnector"
STORE = "MooncakeStoreConnector"


class Transport(NamedTuple):
    listens: bool = False
    """Whether each sender opens a port, at the address that the head passes on to the receiver."""
    names_host: bool = False
    """Whether `host` is the process's own address."""
    relays: bool = True
    """Whether a middle stage can both receive and send through it."""
    feeds_diffusion: bool = True
    """Whether a diffusion stage can wait on it for a payload."""
    protocol: str | None = None
    """The key that chooses between `rdma` and `tcp`."""
    servers: tuple[str, ...] = ()
    """The keys that name a server which all the pods share. Unset, they name loopback."""
    keys: tuple[str, ...] = ()
    """Its other settings. Whatever else is in `extra` is the model's."""


_POOL = ("device_name", "memory_pool_size", "memory_pool_device")
_ENGINE = Transport(listens=True, names_host=True, relays=False, feeds_diffusion=False)
_TRANSPORTS = {
    CONNECTOR: Transport(listens=True, names_host=True),
    "NixlConnector": Transport(listens=True, names_host=True, keys=("backends",)),
    "MooncakeTransferEngineConnector": _ENGINE._replace(protocol="protocol", keys=_POOL),
    "MoriTransferEngineConnector": _ENGINE._replace(keys=("backend_type", *_POOL)),
    "YuanrongTransferEngineConnector": _ENGINE._replace(keys=("protocol", "rpc_port", *_POOL)),
    STORE: Transport(
        names_host=True, feeds_diffusion=False, protocol="proto", servers=("master", "metadata_server")
    ),
    "YuanrongConnector": Transport(feeds_diffusion=False),
}
_FORMER_NAMES = {"MooncakeConnector": STORE}
# Upstream works these out for each process. A written one would hold for them all.
_DERIVED = ("role", "stage_id", "from_stage", "to_stage", "sender_host", "sender_zmq_port", "outgoing")


def traits_of(name: str) -> Transport:
    """A plugin's connector is taken at its word."""
    return _TRANSPORTS.get(_FORMER_NAMES.get(name, name), Transport())


def own_settings(name: str, extra: Json) -> Json:
    transport = traits_of(name)
    own = {"host", "zmq_port", *_DERIVED, transport.protocol, *transport.servers, *transport.keys}
    return {key: value for key, value in extra.items() if key in own}


def fitted(name: str, extra: Json, rdma: bool) -> Json:
    """A connector's `extra`, made right for pods whose addresses nobody knows yet."""
    transport = traits_of(name)
    if transport.protocol and extra.get(transport.protocol) in (None, "rdma", "tcp"):
        extra = extra | {transport.protocol: "rdma" if rdma else "tcp"}
    if transport.names_host:
        extra = {key: value for key, value in extra.items() if key not in _DERIVED} | {"host": "auto"}
    # Omnistage's has one base for the whole cell: a middle stage knows only that of its incoming edge.
    if transport.listens and (name == CONNECTOR or extra.get("zmq_port") is None):
        extra = extra | {"zmq_port": CONNECTOR_PORT}
    return extra


def confinement(name: str, extra: Json, rdma: bool) -> tuple[str, str] | None:
    """Why, as it is set, it cannot reach another pod, and the remedy."""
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
