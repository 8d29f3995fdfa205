"""Checks the names and settings of the native runtime's connectors."""

from collections.abc import Iterator

from omnistage_api import Json, errors
from omnistage_api.contract import native_connectors
from omnistage_api.contract.native_connectors import IGNORED_KEYS, MOONCAKE, NIXL, SETTINGS
from omnistage_api.errors import Problem
from omnistage_api.resolved import ResolvedPipeline

_NAMES = [name for name in SETTINGS if name]
_ALL_SETTINGS = {key for settings in SETTINGS.values() for key in settings}
_GOES_TO_ENGINE = "is not a setting of this connector, so it goes to the engine"


def problems(resolved: ResolvedPipeline) -> Iterator[Problem]:
    """Yield the unknown connectors, and the settings that have an invalid value."""
    for alias, connector in resolved.spec.deploy.connectors.items():
        path = f"spec.deploy.connectors.{alias}"
        if connector.name not in SETTINGS:
            suggestion = errors.did_you_mean(str(connector.name), _NAMES, cutoff=0.85)
            remedy = suggestion or f"use one of: {', '.join(_NAMES)}"
            yield Problem(f"{path}.name", f"the native runtime has no such connector; {remedy}")
            continue
        for key, setting in SETTINGS[connector.name].items():
            value = connector.extra.get(key)
            if value is not None and not setting.allows(value):
                yield Problem(f"{path}.extra.{key}", setting.remedy)


def warnings(resolved: ResolvedPipeline) -> Iterator[Problem]:
    """Yield the keys of `extra` that have no effect or a surprising one, and an unused `rdmaResource`."""
    if not resolved.runtime.has_own_connectors:
        return
    connectors = resolved.spec.deploy.connectors
    has_rdma = resolved.spec.rdma_resource is not None
    for alias, connector in connectors.items():
        edge_connector, _ = native_connectors.split_extra(connector.model_dump(), has_rdma)
        for key in connector.extra:
            if warning := _key_warning(connector.name, key, edge_connector.settings, has_rdma):
                yield Problem(f"spec.deploy.connectors.{alias}.extra.{key}", warning)
    if has_rdma and not any(connector.name in (MOONCAKE, NIXL) for connector in connectors.values()):
        yield Problem("spec.rdmaResource", f"no connector uses it; name {MOONCAKE} or {NIXL} on an edge")


def _key_warning(name: str | None, key: str, settings: Json, has_rdma: bool) -> str | None:
    own_keys = SETTINGS[name]
    if native_connectors.is_ignored(name, key):
        return f"has no effect in the native runtime: {IGNORED_KEYS[key]}"
    if key not in own_keys:
        if key in _ALL_SETTINGS:
            return _GOES_TO_ENGINE
        suggestion = errors.did_you_mean(key, own_keys, cutoff=0.8)
        return f"{_GOES_TO_ENGINE}; {suggestion}" if suggestion else None
    if key == "device_name" and settings.get(key) and settings["protocol"] == "tcp":
        return "has no effect over TCP"
    if key == "protocol" and settings[key] == "rdma" and not has_rdma:
        return "a stage will not start without an RDMA device; set spec.rdmaResource, or use tcp"
    return None
