"""Rejects what an engine would accept, but Omnistage does not support: several nodes, and models at a URL."""

import re
from collections.abc import Iterator
from typing import Any

from omnistage_api import Json
from omnistage_api.errors import Problem
from omnistage_api.resolved import ResolvedPipeline
from omnistage_api.v1alpha1 import cel_rules, deploy
from omnistage_api.validation import field_paths

_LOOPBACK = ("127.0.0.1", "localhost")
_ONE_NODE = "a replica runs on one node; remove it, and keep the parallel sizes within one node's devices"
_OWN_BALANCER = "Omnistage starts and balances the replicas itself; remove it, and set num_replicas"
_OWN_WORKERS = "Omnistage runs no Ray cluster and no external launcher; remove it"
_OWN_ADDRESSES = "Omnistage connects the stages itself; remove it"
# Engine arguments that need processes outside the pod: the values that are harmless, and the remedy.
_RESTRICTED_KEYS: dict[str, tuple[tuple[Any, ...], str]] = {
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


def problems(resolved: ResolvedPipeline) -> Iterator[Problem]:
    """Yield each unsupported key at the path where it is written, on whichever platform it applies."""
    spec = resolved.spec
    yield from _model_url("spec.model", spec.model)
    for index, stage in enumerate(spec.topology.stages if spec.topology else ()):
        yield from _model_url(f"spec.topology.stages[{index}].model", stage.model)
    written = [(path, deploy.values(layer)) for path, layer in field_paths.layers_and_overlays(spec)]
    written += [(path, keys) for path, _, keys in field_paths.stage_entries(spec)]
    for path, keys in written:
        yield from _restricted_keys(path, keys, resolved.runtime.reads_model_key)
    yield from _remote_ranks(resolved)


def _model_url(path: str, model: Any) -> Iterator[Problem]:
    if isinstance(model, str) and re.match(cel_rules.URL_PATTERN, model):
        yield Problem(path, f"cannot be {model!r:.80}: {cel_rules.NO_URL}")


def _restricted_keys(path: str, keys: Json, reads_model_key: bool) -> Iterator[Problem]:
    for key, value in keys.items():
        key_path = f"{path}.{key}"
        if key in deploy.NESTING_KEYS and isinstance(value, dict):
            yield from _restricted_keys(key_path, value, reads_model_key)
        elif key == "model" and reads_model_key:
            yield from _model_url(key_path, value)
        elif key in _BACKEND_KEYS and value in _EXTERNAL_BACKENDS:
            yield Problem(key_path, f"cannot be {value!r}: {_OWN_WORKERS}")
        elif key in _RESTRICTED_KEYS and value is not None:
            harmless, remedy = _RESTRICTED_KEYS[key]
            if value not in harmless:
                yield Problem(key_path, f"cannot be {value!r:.60}: {remedy}")


def _remote_ranks(resolved: ResolvedPipeline) -> Iterator[Problem]:
    """Yield a problem for each stage whose engine would wait for data parallel ranks on other nodes."""
    key = "data_parallel_size_local"
    for variant in field_paths.variants(resolved):
        for stage in resolved.sizing(*variant).stages:
            local = stage.parallel_argument(key)
            if local is not None and local < stage.parallel_size("data_parallel_size"):
                path = field_paths.stage_path(resolved, stage.id, variant)
                yield Problem(f"{path}.{key}", f"cannot be less than data_parallel_size: {_ONE_NODE}")
