"""What upstream is started with in one pod of a cell: the text of its deploy file, and its command lines.

Nothing here touches a process or a file, so the tests can hand upstream's parser exactly what a pod runs.
"""

import json
import re
from typing import Any, NamedTuple

import yaml

from omnistage_api import Json
from omnistage_api.contract import cell_connectors
from omnistage_api.contract.cell_member import API_PORT, CONNECTOR, MASTER_PORT, Member, MemberStage

HEARTBEAT_SECONDS = 300
"""The head drops a silent replica for good, even one that was only busy. The launchers see deaths sooner."""
_PLUGIN = "omnistage_runtime.vllm_omni.plugin.middleware"
# The last one sees a request first.
_MIDDLEWARE = (
    "voices.SharedVoices",
    "screening.Screening",
    "request_tracking.RequestTracking",
    "authentication.Authentication",
)


class ServeCommand(NamedTuple):
    """One `vllm serve` command."""

    stage_id: int | None
    """None for the one command that runs every stage."""
    arguments: list[str]
    """Those after the program's name, from `serve` on."""
    env: dict[str, str]
    joins_late: bool = False
    """Whether to start it only once the head serves. It would give up on a loading one after five minutes."""


def for_member(
    member: Member,
    *,
    model: str,
    deploy_file: str,
    host: str,
    head_address: str,
    api_port: int = API_PORT,
    master_port: int = MASTER_PORT,
) -> list[ServeCommand]:
    """In the order in which they start. `model` is the member's own, or the folder that it was fetched to."""
    common: Json = {"deploy-config": deploy_file, "log-stats": True}
    if model == member.model and member.model_revision != "main" and not model.startswith("/"):
        common["revision"] = member.model_revision
    server = common | {
        "host": host,
        "port": api_port,
        "served-model-name": member.served_model_name,
        "stage-init-timeout": member.startup_seconds,
        "init-timeout": member.startup_seconds,
        "disable-access-log-for-endpoints": "/health,/metrics",
        "middleware": [f"{_PLUGIN}.{name}" for name in _MIDDLEWARE],
    }
    if member.size == 1:
        # Upstream gives each of several stages its `env` from the file.
        first, *others = member.stages
        return [
            ServeCommand(None, _arguments(model, server | _overrides(first)), {} if others else first.env)
        ]
    headless = common | {"headless": True, "omni-replica-address": host}
    found: list[ServeCommand] = []
    for stage in member.stages:
        flags = (headless if member.index or found else server) | _overrides(stage)
        flags |= {"stage-id": stage.stage_id, "omni-dp-size-local": stage.replicas}
        flags |= {"omni-master-address": head_address, "omni-master-port": master_port}
        if not (member.index or found):
            flags["omni-heartbeat-timeout"] = HEARTBEAT_SECONDS
        found.append(ServeCommand(stage.stage_id, _arguments(model, flags), stage.env, stage.joins_late))
    return found


def _overrides(stage: MemberStage) -> Json:
    return {"stage-overrides": json.dumps(stage.overrides)} if stage.overrides else {}


def _arguments(model: str, flags: Json) -> list[str]:
    """Each value is joined to its flag, so that none can be read as another flag. A list repeats it."""
    pairs = (
        (flag, each)
        for flag, value in flags.items()
        for each in (value if isinstance(value, list) else [value])
    )
    written = (f"--{flag}" if value is True else f"--{flag}={value}" for flag, value in pairs)
    return ["serve", model, "--omni", *written]


def deploy_text(member: Member, *, host: str, connector_port: int | None = None) -> str:
    """`connector_port` moves Omnistage's connector, for cells that share an address."""
    values = dict(member.deploy)
    if connectors := values.get("connectors"):
        values["connectors"] = {key: _at(each, host, connector_port) for key, each in connectors.items()}
    return yaml.dump(values, Dumper=_LiteralDumper, sort_keys=False, allow_unicode=True)


def _at(connector: Json, host: str, port: int | None) -> Json:
    extra, transport = dict(connector["extra"]), cell_connectors.traits_of(connector["name"])
    # A sender that listens stays on `auto`, since the head would advertise its own file's host for every pod.
    if transport.names_host and not transport.listens and extra.get("host") == "auto":
        extra["host"] = host
    if port and connector["name"] == CONNECTOR:
        extra["zmq_port"] = port
    return connector | {"extra": extra}


class _LiteralDumper(yaml.SafeDumper):
    """Upstream reads the file with OmegaConf, which expands `${...}`, and takes a bare `1e5` for a number."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        escaped = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
        return self.represent_scalar("tag:yaml.org,2002:str", escaped, style='"')


_LiteralDumper.add_representer(str, _LiteralDumper.represent_text)
