"""The README's shell commands, to be run as they are written."""

import contextlib
import os
import re
import subprocess

from hack import paths
from tests.support import manual

COMMANDS = list(manual.shell_lines(paths.ROOT / "README.md"))


def command(start):
    """Return the one command that starts with these words."""
    (line,) = (line for line in COMMANDS if line.startswith(start))
    return line


def checkout(folder):
    """Fill `folder` with links to what the commands name, so that they write nothing into the tree."""
    for name in (".venv", "charts", "deploy"):
        (folder / name).symlink_to(paths.ROOT / name)
    return folder


def run(start, folder, **env):
    """Run a command to its end, and return its output."""
    with running(start, folder, **env) as process:
        output = process.stdout.read()
        assert process.wait() == 0, output
    return output


@contextlib.contextmanager
def running(start, folder, **env):
    """Run a command in a shell while the block lasts. kubectl and helm are those of `make install`."""
    path = os.pathsep.join([str(paths.BIN), os.environ["PATH"]])
    with subprocess.Popen(
        ["bash", "-c", f"exec {command(start)}"],
        cwd=folder,
        env=os.environ | {"PATH": path} | {name: str(value) for name, value in env.items()},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.stdout.read()


def wait_for_line(process, pattern):
    output = []
    for line in process.stdout:
        if found := re.search(pattern, line):
            return found
        output.append(line)
    raise AssertionError("".join(output))
