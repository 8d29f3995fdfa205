"""The `vllm serve` command lines and the deploy file of one member of a cell.

Nothing here touches a process or a file, so the tests can give vLLM-Omni's parser exactly what a pod runs.
"""

import json
import re
from typing import Any, NamedTuple

import yaml

from omnistage_api import Json
from omnistage_api.contract import cell_connectors
from omnistage_api.contract.cell_member import API_PORT, CONNECTOR, MASTER_PORT, Member, MemberStage

OMNI_HEARTBEAT_TIMEOUT_SECONDS = 300
"""The value of vLLM-Omni's `--omni-heartbeat-timeout`.

After this long without a heartbeat, the head drops a replica permanently, even if the replica was only busy.
The timeout can be long, because the launchers' own heartbeats detect a dead member sooner.
"""
_MIDDLEWARE_PACKAGE = "omnistage_runtime.vllm_omni.plugin.middleware"
# The middleware that is listed last is the first to see a request.
_MIDDLEWARE = (
    "voices.SharedVoices",
    "screening.Screening",
    "request_tracking.RequestTracking",
    "authentication.Authentication",
)


class ServeCommand(NamedTuple):
    """One `vllm serve` command."""

    stage_id: int | None
    """The stage that it runs, or None if it runs every stage."""
    arguments: list[str]
    """The arguments after the program's name, from `serve` on."""
    env: dict[str, str]
    joins_late: bool = False
    """Whether the command starts only once the head's API server is up.

    If it started earlier, it would time out after five minutes while the head was still loading.
    """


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
    """Return the member's commands, in the order in which they start.

    `model` is either the member's model, or the folder that it was downloaded to.
    """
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
        "middleware": [f"{_MIDDLEWARE_PACKAGE}.{name}" for name in _MIDDLEWARE],
    }
    if member.size == 1:
        first, *others = member.stages
        # With several stages, vLLM-Omni gives each one its `env` from the deploy file.
        env = {} if others else first.env
        return [ServeCommand(stage_id=None, arguments=_arguments(model, server | _overrides(first)), env=env)]
    headless = common | {"headless": True, "omni-replica-address": host}
    commands: list[ServeCommand] = []
    for stage in member.stages:
        is_api_server = member.index == 0 and not commands
        flags = (server if is_api_server else headless) | _overrides(stage)
        flags |= {"stage-id": stage.stage_id, "omni-dp-size-local": stage.replicas}
        flags |= {"omni-master-address": head_address, "omni-master-port": master_port}
        if is_api_server:
            flags["omni-heartbeat-timeout"] = OMNI_HEARTBEAT_TIMEOUT_SECONDS
        commands.append(ServeCommand(stage.stage_id, _arguments(model, flags), stage.env, stage.joins_late))
    return commands


def _overrides(stage: MemberStage) -> Json:
    return {"stage-overrides": json.dumps(stage.overrides)} if stage.overrides else {}


def _arguments(model: str, flags: Json) -> list[str]:
    """Return a command's arguments. A flag whose value is a list is repeated for each item."""
    arguments = ["serve", model, "--omni"]
    for flag, value in flags.items():
        items = value if isinstance(value, list) else [value]
        # A value is joined to its flag, so that it cannot be read as another flag.
        arguments += [f"--{flag}" if item is True else f"--{flag}={item}" for item in items]
    return arguments


def deploy_text(member: Member, *, host: str, connector_port: int | None = None) -> str:
    """Return the deploy file of the member at `host`.

    `connector_port` moves Omnistage's connector to another port, for cells that share an address.
    """
    values = dict(member.deploy)
    if connectors := values.get("connectors"):
        values["connectors"] = {
            key: _with_address(connector, host, connector_port) for key, connector in connectors.items()
        }
    return yaml.dump(values, Dumper=_LiteralDumper, sort_keys=False, allow_unicode=True)


def _with_address(connector: Json, host: str, port: int | None) -> Json:
    extra = dict(connector["extra"])
    traits = cell_connectors.traits_of(connector["name"])
    # Replace `host: auto` by this pod's address, unless the connector's sender listens for connections. For
    # such a connector, the head tells receivers where each sender is. If the head's deploy file named a host,
    # the head would give out that one host for the senders in every pod.
    if traits.host_is_own_address and not traits.listens and extra.get("host") == "auto":
        extra["host"] = host
    if port and connector["name"] == CONNECTOR:
        extra["zmq_port"] = port
    return connector | {"extra": extra}


class _LiteralDumper(yaml.SafeDumper):
    """A YAML dumper that quotes and escapes every string.

    vLLM-Omni reads the file with OmegaConf, which expands `${...}`, and reads a bare `1e5` as a number.
    """

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        escaped = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
        return self.represent_scalar("tag:yaml.org,2002:str", escaped, style='"')


_LiteralDumper.add_representer(str, _LiteralDumper.represent_text)
