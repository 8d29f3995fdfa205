"""Makes build/newest, which holds what a user's `pip install` would get today on the newest supported Python.

.venv has the lock's versions on the oldest Python, so it cannot show that a new release of a dependency has
broken Omnistage. This environment is made anew each time, from the wheel, with no pins and no extras.
"""

import subprocess
import tempfile
from pathlib import Path

from hack import paths
from hack.install import pythons
from hack.install.console import print_step, run

PYTHON_VERSION = "3.13"
TEST_TOOLS = paths.REQUIREMENTS / "test-tools.txt"


def install() -> None:
    base = pythons.provide(PYTHON_VERSION)
    print_step(f"Creating build/newest: the wheel and its newest dependencies, on Python {PYTHON_VERSION}")
    run(base, "-m", "venv", "--clear", paths.NEWEST)
    pip = (paths.NEWEST / "bin" / "python", "-m", "pip")
    with tempfile.TemporaryDirectory() as folder:
        run(*pip, "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, paths.ROOT)
        run(*pip, "install", "--quiet", *Path(folder).glob("*.whl"))

        versions = subprocess.check_output([*pip, "list", "--format=freeze"], text=True)
        print_step(f"It has {', '.join(versions.split())}")
        # Without these constraints, a test tool could downgrade a dependency that is being tested.
        constraints = Path(folder, "constraints.txt")
        constraints.write_text(versions)
        run(*pip, "install", "--quiet", "--constraint", constraints, "--requirement", TEST_TOOLS)
