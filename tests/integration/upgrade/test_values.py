"""Values that were written for chart 0.1.0 still install today's chart."""

import json
import subprocess

import pytest
import yaml

from hack import paths
from omnistage_operator import settings
from tests.integration.upgrade import release
from tests.support.objects import CHART

VALUES = release.fixture("values")


@pytest.mark.control_plane
@pytest.mark.parametrize("name", VALUES)
def test_the_release_s_values_reach_the_operator(name):
    command = [paths.BIN / "helm", "template", "omnistage", CHART, "--kube-version=1.34.0", "--values=-"]
    rendered = subprocess.run(command, input=json.dumps(VALUES[name]), capture_output=True, text=True)
    assert rendered.returncode == 0, rendered.stderr
    maps = [
        body["data"] for body in yaml.safe_load_all(rendered.stdout) if body and body["kind"] == "ConfigMap"
    ]
    (text,) = (text for data in maps for file, text in data.items() if "stagePodTemplate" in text)
    given, received = settings.load(json.dumps(VALUES[name]).encode()), settings.load(text.encode())
    for field in ("stage_pod_template", "accelerators", "namespaces", "network_policies"):
        assert getattr(received, field) == getattr(given, field)
    assert received.images.model_dump() == given.images.model_dump()
