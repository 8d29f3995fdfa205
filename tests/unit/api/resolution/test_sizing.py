"""How often a pipeline's sizing is derived: once for each set of deploy values that gives a different one."""

from unittest import mock

import pytest
import yaml

from omnistage_api.resolution import sizing
from tests.support import objects
from tests.support.operator import simulated_cluster


@pytest.mark.parametrize(
    ("file", "derivations"),
    [
        ("voice-gpu.yaml", 1),
        # One with no overlay, and one for each platform that has an overlay.
        ("qwen3-tts.yaml", 5),
        ("qwen3-omni.yaml", 6),
    ],
)
def test_validating_and_rendering_a_manifest_derives_each_sizing_once(file, derivations):
    manifest = yaml.safe_load((objects.DEPLOY / file).read_text())
    images = {"runtime": {"cuda": "runtime", "cpu": "runtime"}, "vllmOmni": {"cuda": "omni"}}
    nodes = [objects.gpus(f"node-{index}", "H100", 8) for index in range(4)]
    with mock.patch.object(sizing, "derive", wraps=sizing.derive) as derive:
        rendered = simulated_cluster.plan(manifest, *nodes, values={"images": images})
    assert rendered.placed
    assert derive.call_count == derivations
