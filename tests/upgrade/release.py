"""The first release: its source, from git's history, and what it stored, from fixtures/."""

import functools
import io
import json
import subprocess
import tarfile
from pathlib import Path

from hack import paths

COMMIT = "24afb770095dcd0281da171f28661a21fefeaa21"
FIXTURES = Path(__file__).with_name("fixtures")


@functools.cache
def source():
    """Return a folder with the release's files. A shallow clone lacks the commit."""
    folder = paths.BUILD / "release" / COMMIT[:7]
    archive = subprocess.run(["git", "archive", COMMIT], cwd=paths.ROOT, stdout=subprocess.PIPE, check=True)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder


def chart():
    return source() / "charts" / "omnistage"


def fixture(name):
    return json.loads((FIXTURES / f"{name}.json").read_text())
