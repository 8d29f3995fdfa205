"""The default Helm values, in the operator and in the chart."""

import yaml

from omnistage_operator.settings import Settings
from tests.support.objects import CHART


def test_the_chart_s_defaults_are_the_operator_s():
    assert Settings.model_validate(yaml.safe_load((CHART / "values.yaml").read_text())) == Settings()


def test_no_default_image_names_a_rocm_repository_of_upstream_s():
    assert {name for name in Settings().images.vllm_omni.values() if "/" in name} == {
        "vllm/vllm-omni:v0.30.0",
        "quay.io/ascend/vllm-omni:v0.30.0",
    }
