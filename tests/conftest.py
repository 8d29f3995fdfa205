"""Divides the tests between parallel workers, and skips those that this machine cannot run.

A skipped test says why. With CI=true it fails instead.
"""

import functools
import os
import sys

import pytest

from hack import host, paths
from tests.gpu import machine


def _no_programs():
    return None if (paths.BIN / "kube-apiserver").exists() else "Kubernetes is missing: run `make install`"


def _no_models():
    found = any(paths.hub_cache().glob("models--openai--whisper-tiny"))
    return None if found else "the models are missing: run `make install`"


def _no_upstream():
    return None if (paths.VLLM_OMNI / "vllm_omni").exists() else "vLLM-Omni is missing: run `make install`"


def _no_browser():
    return None if paths.CHROMIUM.exists() else "Chromium is missing: put it on PATH, and run `make browser`"


SKIP_REASONS = {
    "browser": _no_browser,
    "control_plane": _no_programs,
    "gpu": functools.cache(lambda: machine.obstacle(machine.probe(sys.executable))),
    "models": _no_models,
    "nodes": functools.cache(
        lambda: host.unsupported_reason() or _no_programs() or _no_models() or _no_upstream()
    ),
    "upstream": _no_upstream,
}


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    for marker, skip_reason in SKIP_REASONS.items():
        if item.get_closest_marker(marker) and (reason := skip_reason()):
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Under `--dist loadgroup`, give one worker every file that needs a cluster, and never split a file.

    So only one cluster runs at a time, and the tests of a file share its models and its other fixtures.
    """
    cluster_files = {
        item.path
        for item in items
        if item.get_closest_marker("nodes") or item.get_closest_marker("control_plane")
    }
    for item in items:
        group = "cluster" if item.path in cluster_files else item.nodeid.partition("::")[0]
        item.add_marker(pytest.mark.xdist_group(group))
