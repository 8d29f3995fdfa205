"""The native runtime's connectors: their names, and which keys of a connector's `extra` are their own.

vLLM-Omni's connectors of the same names have more keys. Those are accepted with a warning, so that its deploy
files paste in. Any other key is for the engine that receives on the edge.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from omnistage_api import Json, errors, wiring
from omnistage_api.errors import Problem
from omnistage_api.resolution import edges, grouping, sizing, sources
from omnistage_api.v1alpha1.pipeline import Accelerator, PipelineSpec

SHARED_MEMORY = "SharedMemoryConnector"
TCP = "TcpConnector"
MOONCAKE = "MooncakeTransferEngineConnector"
NIXL = "NixlConnector"


class _Setting(NamedTuple):
    allows: Callable[[object], bool]
    remedy: str


_LIBRARY = {
    "protocol": _Setting(lambda value: value in ("tcp", "rdma"), "use tcp or rdma"),
    "device_name": _Setting(
        lambda value: isinstance(value, str) and value.isprintable() and len(value) <= 1024,
        "name the RDMA devices in one string, with commas between",
    ),
}
_UCX = _Setting(lambda value: value == ["UCX"], "the native runtime has only [UCX]")
_SETTINGS: dict[str | None, dict[str, _Setting]] = {
    None: {},
    SHARED_MEMORY: {},
    TCP: {},
    MOONCAKE: _LIBRARY,
    NIXL: _LIBRARY | {"backends": _UCX},
}
_OWN = {key for settings in _SETTINGS.values() for key in settings}

_REASONS = {
    "each stage uses its own address, and the gateway tells it its peers'": (
        "host zmq_port sender_host sender_zmq_port role agent_name"
    ),
    "each link has a small area of host memory, of a fixed size": (
        "memory_pool_size memory_pool_device memory_type receive_device num_threads shm_threshold_bytes"
    ),
    "nothing polls, and a chunk is kept until its request or its link ends": (
        "buffer_ttl_seconds lease_seconds transfer_timeout_s poll_interval_s handshake_timeout_ms "
        "metadata_query_timeout_ms handshake_max_wait_s handshake_retry_s connector_get_sleep_s "
        "connector_get_max_wait connector_get_max_wait_first_chunk"
    ),
    "async_chunk says whether chunks stream": "codec_streaming",
}
_IGNORED = {key: reason for reason, keys in _REASONS.items() for key in keys.split()}


def split_extra(written: Json, rdma: bool = False) -> tuple[wiring.EdgeConnector, Json]:
    """A connector of the deploy spec as the link's settings, and the engine's share of `extra`."""
    name, extra = written.get("name"), written.get("extra") or {}
    own = _SETTINGS[name]
    settings = {"protocol": "rdma" if rdma else "tcp"} if own else {}
    settings |= {key: value for key, value in extra.items() if key in own and value is not None}
    rest = {key: value for key, value in extra.items() if key not in own and not _ignored(name, key)}
    return wiring.EdgeConnector(name=name, settings=settings), rest


def _ignored(name: str | None, key: str) -> bool:
    """Only on connectors that vLLM-Omni has too. On the others, such a key may be a user's engine's."""
    return name not in (None, TCP) and key in _IGNORED


def problems(spec: PipelineSpec) -> Iterator[Problem]:
    for alias, connector in spec.deploy.connectors.items():
        at = f"spec.deploy.connectors.{alias}"
        if connector.name not in _SETTINGS:
            names = list(filter(None, _SETTINGS))
            remedy = (
                errors.did_you_mean(str(connector.name), names, 0.85) or f"use one of: {', '.join(names)}"
            )
            yield Problem(f"{at}.name", f"the native runtime lacks it; {remedy}")
            continue
        for key, setting in _SETTINGS[connector.name].items():
            if connector.extra.get(key) is not None and not setting.allows(connector.extra[key]):
                yield Problem(f"{at}.extra.{key}", setting.remedy)


def warnings(spec: PipelineSpec) -> Iterator[Problem]:
    if sources.runtime(spec) != "native":
        return
    for alias, connector in spec.deploy.connectors.items():
        settings = split_extra(connector.model_dump(), spec.rdma_resource is not None)[0].settings
        for key in connector.extra:
            if doubt := _doubt(connector.name, key, settings, spec):
                yield Problem(f"spec.deploy.connectors.{alias}.extra.{key}", doubt)
    if spec.rdma_resource and not any(_SETTINGS[each.name] for each in spec.deploy.connectors.values()):
        yield Problem("spec.rdmaResource", f"no connector uses it; name {MOONCAKE} or {NIXL} on an edge")


def _doubt(name: str | None, key: str, settings: Json, spec: PipelineSpec) -> str | None:
    own = _SETTINGS[name]
    if _ignored(name, key):
        return f"has no effect in the native runtime: {_IGNORED[key]}"
    if key in _OWN and key not in own:
        return "is not a setting of this connector, so it goes to the engine"
    if key == "device_name" and settings.get(key) and settings["protocol"] == "tcp":
        return "has no effect over TCP"
    if key == "protocol" and settings[key] == "rdma" and not spec.rdma_resource:
        return "a stage will not start without an RDMA device; set spec.rdmaResource, or use tcp"
    if key not in own and (meant := errors.did_you_mean(key, own, 0.8)):
        return f"is not a setting of this connector, so it goes to the engine; {meant}"
    return None


def obstacle(spec: PipelineSpec, entry: Accelerator) -> str | None:
    """Why the edges cannot work in a cluster. `omnistage run` has one machine, so it does not ask."""
    if sources.runtime(spec) != "native":
        return None
    sized = sizing.of(spec)
    pods = [] if spec.placement.layout == "SharedClaim" else grouping.pods(spec, entry)
    for sender, receiver in edges.pairs(sized):
        named = any(end.get("name") == SHARED_MEMORY for end in edges.connectors(sized, sender, receiver))
        if named and not any({sender.id, receiver.id} <= {each.id for each in pod.stages} for pod in pods):
            return (
                f"The edge from {sender.name} to {receiver.name} runs between pods, which {SHARED_MEMORY} "
                "cannot join; remove the connector's name, or set layout: SinglePod."
            )
    return None
