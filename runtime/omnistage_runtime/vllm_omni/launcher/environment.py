"""The settings of a launcher, in a pod or under `omnistage run`, and the environment of its commands."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from omnistage_api.contract.cell_member import API_PORT, VOICES_DIR, Member
from omnistage_api.v1alpha1.policies import Timeouts
from omnistage_runtime.process import children
from omnistage_runtime.vllm_omni import bundle, credentials

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

_LOOPBACK = "127.0.0.1"
_DEFAULT_ENV = children.DEFAULT_ENV | {
    "VLLM_LOGGING_COLOR": "0",
    "VLLM_NO_USAGE_STATS": "1",
    # Gloo's sockets accept any peer, so keep them on loopback. A stage's ranks are all in one pod.
    "GLOO_SOCKET_IFNAME": "lo",
}


@dataclass(frozen=True)
class LaunchEnv:
    """The address, files and settings of one launcher."""

    host: str
    token_file: Path
    plugin_path: Path
    """The folder that has the plugin's entry point."""
    folder: Path
    """A private, temporary folder."""
    admin_header_file: Path
    """The file to which the head writes its admin key."""
    log: Callable[[bytes], object]
    """Receives vLLM-Omni's output."""
    report: Callable[[str], None]
    """Receives the launcher's progress messages."""
    api_port: int = API_PORT
    keeps_voices: bool = False
    """Whether uploaded voices go to the volume that all cells share."""
    timeouts: Timeouts = field(default_factory=Timeouts)
    tracer: "Tracer | None" = None
    env: dict[str, str] = field(default_factory=dict)
    """Variables that override those of the launcher's own environment."""

    @property
    def api_url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"http://{host}:{self.api_port}"

    def variables(self, member: Member) -> dict[str, str]:
        """Return the environment variables that all commands of the member get."""
        # Only vLLM's own KV connectors need to be reachable from another pod.
        is_reachable = member.size > 1 and _has_setting(member.deploy, "kv_transfer_config")
        defaults = {
            # If this is not set, vLLM looks for a route to a public address.
            "VLLM_HOST_IP": self.host if is_reachable else _LOOPBACK,
            "VLLM_ENGINE_READY_TIMEOUT_S": str(member.startup_seconds),
        }
        if not is_reachable:
            defaults["NCCL_SOCKET_IFNAME"] = "lo"
        env = _DEFAULT_ENV | defaults | dict(os.environ) | self.env
        if self.keeps_voices and member.index == 0:
            env["SPEAKER_SAMPLES_DIR"] = VOICES_DIR
        return env | {
            # vLLM-Omni would follow a redirect to any host, whatever `mediaHosts` lists.
            "VLLM_MEDIA_URL_ALLOW_REDIRECTS": "0",
            "OMNISTAGE_HOST": self.host,
            "OMNISTAGE_TOKEN_FILE": str(self.token_file),
            "OMNISTAGE_CELL": member.cell,
            credentials.ADMIN_FILE_VARIABLE: str(self.admin_header_file),
        }

    def with_plugin(self, env: dict[str, str]) -> dict[str, str]:
        """Return `env` with the plugin enabled. Call it last: a stage's `env` may set the same variables."""
        path = os.pathsep.join(filter(None, [str(self.plugin_path), env.get("PYTHONPATH")]))
        env = env | {"PYTHONPATH": path}
        if "VLLM_PLUGINS" in env:
            env["VLLM_PLUGINS"] += f",{bundle.PLUGIN}"
        return env


def _has_setting(value: object, key: str) -> bool:
    """Return whether the key has a value at any depth of nested dicts and lists."""
    if isinstance(value, dict):
        return bool(value.get(key)) or _has_setting(list(value.values()), key)
    return isinstance(value, list) and any(_has_setting(item, key) for item in value)
