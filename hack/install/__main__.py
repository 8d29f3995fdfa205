"""The command line of `hack.install`, and what each of its steps installs."""

import argparse
import os
import shlex
import subprocess
import sys

from hack import host
from hack.install import browser, conda, connectors, debian, extra_packages, models, newest, pythons, venv

STEPS = {
    "venv": [venv.install],
    "programs": [venv.install, conda.install, debian.install],
    "browser": [venv.install, conda.install, debian.install, browser.install],
    "models": [venv.install, models.install],
    "upstream": [venv.install, extra_packages.install_vllm_omni],
    "slow": [
        venv.install,
        connectors.install,
        extra_packages.install_vllm_omni,
        extra_packages.install_next_vllm_omni,
    ],
    "bench": [
        venv.install,
        connectors.install,
        extra_packages.install_vllm_omni,
        extra_packages.install_bench_tools,
    ],
    "newest": [newest.install],
}
DEFAULT = [name for name in STEPS if name not in ("browser", "slow", "bench", "newest")]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m hack.install", description="Set up this clone.")
    parser.add_argument(
        "steps", nargs="*", metavar="STEP", help=f"{', '.join(STEPS)} (default: {' '.join(DEFAULT)})"
    )
    names = parser.parse_args().steps or DEFAULT
    unknown = [name for name in names if name not in STEPS]
    if unknown:
        parser.error(f"no step is called {unknown[0]}: choose from {', '.join(STEPS)}")
    if sys.platform != "linux" or sys.version_info < (3, 11):
        sys.exit(f"The set-up needs Python 3.11 or later on Linux; this is {sys.version} on {sys.platform}.")
    # Steps share installers, and each is to run once.
    installers = dict.fromkeys(installer for name in names for installer in STEPS[name])
    try:
        if venv.install in installers:
            _switch_to_locked_python()
        for installer in installers:
            installer()
    except subprocess.CalledProcessError as error:
        sys.exit(f"The set-up stopped: `{shlex.join(error.cmd)}` exited with status {error.returncode}.")


def _switch_to_locked_python() -> None:
    """Start again under the Python that the lock was made for, and that the sandbox's images have."""
    if host.python_version() != host.DEBIAN_PYTHON:
        python = pythons.provide(host.DEBIAN_PYTHON)
        os.execv(python, [str(python), "-m", "hack.install", *sys.argv[1:]])


if __name__ == "__main__":
    main()
