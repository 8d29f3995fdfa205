"""The environment variables that Ascend's images need.

Those images set them only in their entry point, which a pod's command replaces.
"""

import os
import shlex
import subprocess
from collections.abc import Mapping
from pathlib import Path

from omnistage_api import wiring
from omnistage_runtime.process.children import StageExitError

ROOT = Path("/usr/local/Ascend")

# In the entry point's order, each with its arguments. The compiler's folder is named after CANN's version.
_SCRIPTS = (
    ("ascend-toolkit/set_env.sh", ""),
    ("cann-*/share/info/ascendnpu-ir/bin/set_env.sh", ""),
    ("nnal/atb/set_env.sh", '--cxx_abi="${ATB_CXX_ABI:-1}"'),
)
_SHELL_VARIABLES = ("_", "OLDPWD", "PWD", "SHLVL")
_TIMEOUT_SECONDS = 120


def variables(env: Mapping[str, str], root: Path = ROOT) -> dict[str, str]:
    """Return what the installed scripts add to `env`. They may extend a value, but not replace it."""
    steps = []
    for pattern, arguments in _SCRIPTS:
        if found := sorted(root.glob(pattern)):
            steps.append(f"source {shlex.quote(str(found[-1]))} {arguments} >&2")
    if not steps:
        return {}
    command = ["bash", "-c", "; ".join([*steps, "env -0"])]
    try:
        result = subprocess.run(
            command, env=env, stdout=subprocess.PIPE, timeout=_TIMEOUT_SECONDS, check=True
        )
    except (OSError, subprocess.SubprocessError) as error:
        message = f"The set_env.sh scripts in {root} failed: {error}"
        raise StageExitError(message, wiring.EXIT_WRONG_IMAGE) from None
    after = dict(entry.split("=", 1) for entry in os.fsdecode(result.stdout).split("\0") if entry)
    return {
        name: value
        for name, value in after.items()
        if name not in _SHELL_VARIABLES and (name not in env or _extends(value, env[name]))
    }


def _extends(value: str, before: str) -> bool:
    """Return whether a search path has gained entries, and lost none."""
    return set(before.split(os.pathsep)) - {""} < set(value.split(os.pathsep)) - {""}
