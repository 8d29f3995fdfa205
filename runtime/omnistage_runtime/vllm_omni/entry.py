"""The command of a cell's container, `python3 /omnistage`.

The image may be the wrong one, so this module needs only the standard library until it imports the launcher.
"""

import argparse
import contextlib
import logging
import sys
from pathlib import Path

from omnistage_runtime.process import init

# wiring.EXIT_WRONG_IMAGE, which cannot be imported without pydantic.
_WRONG_IMAGE = 78


def main() -> int:
    """Run the launcher, and return the container's exit code."""
    init.start_reaper()
    parser = argparse.ArgumentParser(description="Run a member of a vLLM-Omni cell, in its pod.")
    parser.add_argument("--config", type=Path, required=True, help="the folder that the operator mounts")
    parser.add_argument("--revision", required=True, help="the revision that the cell belongs to")
    parser.add_argument("--host", required=True, help="the pod's address")
    parser.add_argument("--timeouts", default="{}", help="the spec's timeouts, as JSON")
    parser.add_argument(
        "--termination-log",
        type=Path,
        default=Path("/dev/termination-log"),
        help="the file that receives the cause of a failure",
    )
    options = parser.parse_args()
    logging.basicConfig(format="%(levelname)s %(name)s: %(message)s")
    try:
        from omnistage_runtime.vllm_omni.launcher import pod
    except (ImportError, SyntaxError) as error:
        cause = (
            f"The image's Python {sys.version.split()[0]} cannot run the launcher: {error}. "
            "Use an image of vLLM-Omni with Python 3.11 or later."
        )
        print(cause, file=sys.stderr)
        with contextlib.suppress(OSError), options.termination_log.open("r+") as log:
            log.write(cause)
        return _WRONG_IMAGE
    return pod.run(options.config, options.revision, options.host, options.timeouts, options.termination_log)
