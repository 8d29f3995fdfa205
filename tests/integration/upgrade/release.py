"""The first release: its source, from git's history, and what it stored, from fixtures/."""

import functools
import io
import json
import subprocess
import tarfile
from pathlib import Path

import pytest

from hack import paths

COMMIT = "24afb770095dcd0281da171f28661a21fefeaa21"
FIXTURES = Path(__file__).with_name("fixtures")


@functools.cache
def source():
    """Return a folder with the release's files, or skip the test in a checkout that lacks the commit."""
    if subprocess.run(["git", "cat-file", "-e", COMMIT], cwd=paths.ROOT, capture_output=True).returncode:
        pytest.skip("this checkout lacks the release's commit: run `git fetch --unshallow`")
    folder = paths.BUILD / "release" / COMMIT[:7]
    archive = subprocess.run(["git", "archive", COMMIT], cwd=paths.ROOT, stdout=subprocess.PIPE, check=True)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder


def chart():
    return source() / "charts" / "omnistage"


def fixture(name):
    return json.loads((FIXTURES / f"{name}.json").read_text())
