"""Rejects what an engine would accept, but Omnistage cannot honour: several nodes, and models at a URL."""

import re
from collections.abc import Iterator
from typing import Any

from omnistage_api import Json
from omnistage_api.errors import Problem
from omnistage_api.resolution import sizing, sources
from omnistage_api.v1alpha1 import cel_rules, deploy
from omnistage_api.v1alpha1.pipeline import PipelineSpec
from omnistage_api.validation import field_paths

_CONTAINERS = ("engine_args", "engine_extras", "parallel_config", "runtime")
_LOOPBACK = ("127.0.0.1", "localhost")
_ONE_NODE = "a replica runs on one node; remove it, and keep the parallel sizes within one node's devices"
_OWN_BALANCER = "Omnistage starts and balances the replicas itself; remove it, and set num_replicas"
_OWN_WORKERS = "Omnistage runs no Ray cluster and no external launcher; remove it"
_OWN_ADDRESSES = "Omnistage connects the stages itself; remove it"
# Engine arguments that need processes outside the pod: the values that are harmless, and the remedy.
_RESTRICTED: dict[str, tuple[tuple[Any, ...], str]] = {
    "nnodes": ((1,), _ONE_NODE),
    "node_rank": ((0,), _ONE_NODE),
    "master_addr": (_LOOPBACK, _ONE_NODE),
    "data_parallel_address": (_LOOPBACK, _ONE_NODE),
    "data_parallel_rank": ((), _OWN_BALANCER),
    "data_parallel_start_rank": ((0,), _OWN_BALANCER),
    "data_parallel_external_lb": ((False,), _OWN_BALANCER),
    "data_parallel_hybrid_lb": ((False,), _OWN_BALANCER),
    "data_parallel_multi_port_external_lb": ((False,), _OWN_BALANCER),
    "omni_dp_size_local": ((1,), _OWN_BALANCER),
    "data_parallel_backend": (("mp",), _OWN_WORKERS),
    "ray_address": ((), _OWN_WORKERS),
    "headless": ((False,), _OWN_ADDRESSES),
    "omni_master_address": ((), _OWN_ADDRESSES),
    "omni_master_port": ((), _OWN_ADDRESSES),
    "omni_replica_address": ((), _OWN_ADDRESSES),
    "prefill_context_parallel_size": ((1,), "its devices cannot be reserved; use tensor_parallel_size"),
}
# These may also name a class of the user's own, so only the known values are rejected.
_BACKEND_KEYS = ("distributed_executor_backend", "worker_backend")
_EXTERNAL_BACKENDS = ("ray", "external_launcher")


def problems(spec: PipelineSpec) -> Iterator[Problem]:
    """Yield each such key at the path where it is written, on whichever platform it applies."""
    yield from _url("spec.model", spec.model)
    for index, stage in enumerate(spec.topology.stages if spec.topology else ()):
        yield from _url(f"spec.topology.stages[{index}].model", stage.model)
    written = [
        (at, deploy.values(part))
        for layer in field_paths.deploys(spec)
        for at, part in field_paths.parts(*layer)
    ]
    written += [(path, keys) for path, _, keys in field_paths.entries(spec)]
    for path, keys in written:
        yield from _keys(path, keys, names_models=sources.runtime(spec) == "vllm-omni")
    yield from _remote_ranks(spec)


def _url(path: str, model: Any) -> Iterator[Problem]:
    if isinstance(model, str) and re.match(cel_rules.URL_PATTERN, model):
        yield Problem(path, f"cannot be {model!r:.80}: {cel_rules.NO_URL}")


def _keys(path: str, keys: Json, names_models: bool) -> Iterator[Problem]:
    for key, value in keys.items():
        at = f"{path}.{key}"
        if key in _CONTAINERS and isinstance(value, dict):
            yield from _keys(at, value, names_models)
        elif key == "model" and names_models:
            yield from _url(at, value)
        elif key in _BACKEND_KEYS and value in _EXTERNAL_BACKENDS:
            yield Problem(at, f"cannot be {value!r}: {_OWN_WORKERS}")
        elif key in _RESTRICTED and value is not None:
            harmless, remedy = _RESTRICTED[key]
            if value not in harmless:
                yield Problem(at, f"cannot be {value!r:.60}: {remedy}")


def _remote_ranks(spec: PipelineSpec) -> Iterator[Problem]:
    """Yield a problem for each stage whose engine would wait for data parallel ranks on other nodes."""
    key = "data_parallel_size_local"
    for platform, entry in ((None, None), *field_paths.variants(spec)):
        for stage in sizing.of(spec, platform, entry).stages:
            local = (stage.engine_args.get("parallel_config") or {}).get(key) or stage.engine_args.get(key)
            if local is not None and local < stage.parallel_size("data_parallel_size"):
                path = field_paths.locate(spec, platform, entry, [stage.id])[1]
                yield Problem(f"{path}.{key}", f"cannot be less than data_parallel_size: {_ONE_NODE}")
