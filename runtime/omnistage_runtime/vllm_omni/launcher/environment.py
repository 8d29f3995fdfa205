"""Where a member runs, in a pod or on one machine, and the environment that follows from that."""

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
    # A stage's ranks are all in one pod, and their sockets take any caller.
    "GLOO_SOCKET_IFNAME": "lo",
}


@dataclass(frozen=True)
class LaunchEnv:
    """The address, files and settings of one launcher."""

    host: str
    token_file: Path
    plugin_path: Path
    """The folder that announces the plugin."""
    folder: Path
    """Private and temporary."""
    admin_header_file: Path
    """Where the head writes the key to all routes of its API."""
    log: Callable[[bytes], object]
    """Takes upstream's output."""
    report: Callable[[str], None]
    """Takes the launcher's progress."""
    api_port: int = API_PORT
    keeps_voices: bool = False
    timeouts: Timeouts = field(default_factory=Timeouts)
    tracer: "Tracer | None" = None
    env: dict[str, str] = field(default_factory=dict)

    def url(self, port: int) -> str:
        return f"http://[{self.host}]:{port}" if ":" in self.host else f"http://{self.host}:{port}"

    def environment(self, member: Member) -> dict[str, str]:
        # Left unset, vLLM looks for a route to a public address. Only its own KV connectors need another pod.
        reached = member.size > 1 and _mentions(member.deploy, "kv_transfer_config")
        chosen = {
            "VLLM_HOST_IP": self.host if reached else _LOOPBACK,
            "VLLM_ENGINE_READY_TIMEOUT_S": str(member.startup_seconds),
        }
        if not reached:
            chosen["NCCL_SOCKET_IFNAME"] = "lo"
        env = _DEFAULT_ENV | chosen | dict(os.environ) | self.env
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
        """Applied last, since a stage's own `env` may set either variable."""
        path = os.pathsep.join(filter(None, [str(self.plugin_path), env.get("PYTHONPATH")]))
        allowed = {"VLLM_PLUGINS": f"{env['VLLM_PLUGINS']},{bundle.PLUGIN}"} if "VLLM_PLUGINS" in env else {}
        return env | allowed | {"PYTHONPATH": path}


def _mentions(value: object, key: str) -> bool:
    if isinstance(value, dict):
        return bool(value.get(key)) or _mentions(list(value.values()), key)
    return isinstance(value, list) and any(_mentions(each, key) for each in value)
