"""The table of runtimes is the only place in the API package that tells the runtimes apart."""

import ast
import typing
from pathlib import Path

import pytest

import omnistage_api
from omnistage_api import runtimes
from omnistage_api.v1alpha1.pipeline import PipelineSpec, Runtime
from tests.support.api import manifests

NAMES = typing.get_args(Runtime)


@pytest.mark.parametrize("name", NAMES)
def test_every_runtime_that_a_spec_can_name_has_a_row(name):
    assert runtimes.for_spec(PipelineSpec(model="example/model", runtime=name)).name == name


def test_a_topology_defaults_to_native_and_a_pipeline_to_vllm_omni():
    assert runtimes.for_spec(manifests.spec({"spec.runtime": manifests.REMOVED})) is runtimes.NATIVE
    assert runtimes.for_spec(manifests.omni_spec()) is runtimes.VLLM_OMNI


def test_no_module_compares_a_runtime_s_name():
    comparisons = [
        f"{path.name}:{node.lineno}"
        for path in Path(omnistage_api.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Compare)
        and any(isinstance(part, ast.Constant) and part.value in NAMES for part in ast.walk(node))
    ]
    assert comparisons == []
