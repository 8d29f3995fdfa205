"""The examples in the manual."""

import re

import pytest
import yaml

from omnistage_api import loading
from omnistage_api.cells import plan
from tests.api import manifests

_PAGE = (manifests.ROOT / "docs/manifest.md").read_text()
WHOLE, *FRAGMENTS = re.findall(r"```yaml\n(.*?)```", _PAGE, re.DOTALL)


def test_the_first_example_is_a_whole_manifest():
    assert [pipeline.metadata.name for pipeline in loading.load(WHOLE.encode())] == ["chat"]


@pytest.mark.parametrize("text", FRAGMENTS, ids=lambda text: text.partition(":")[0])
def test_a_fragment_fits_the_voice_pipeline(text):
    voice = yaml.safe_load((manifests.ROOT / "deploy/voice.yaml").read_text())
    edited = voice | {"spec": voice["spec"] | yaml.safe_load(text)}
    assert loading.parse(edited).spec != loading.parse(voice).spec


def test_the_branching_example_loads_with_no_warning():
    (text,) = re.findall(r"```yaml\n(.*?)```", (manifests.ROOT / "docs/processors.md").read_text(), re.DOTALL)
    whole = yaml.safe_load(WHOLE)
    assert manifests.warnings(whole | {"spec": {"model": "any"} | yaml.safe_load(text)}) == {}


def test_the_vllm_omni_examples_load_with_no_warning():
    page = (manifests.ROOT / "docs/vllm-omni.md").read_text()
    whole, fragment = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", page, re.DOTALL))
    assert manifests.warnings(whole | {"spec": whole["spec"] | fragment}) == {}


def test_the_connector_examples_get_the_connectors_that_they_promise():
    page = (manifests.ROOT / "docs/connectors.md").read_text()
    fragments = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", page, re.DOTALL))
    promised = {"hunyuan_image3_t2i": "MooncakeTransferEngineConnector", "qwen3_tts": "NixlConnector"}
    for (pipeline, connector), fragment in zip(promised.items(), fragments, strict=True):
        spec = manifests.omni_spec(pipeline, **fragment)
        head = plan.members(spec, "cell", "head", manifests.pods(spec))[0]
        assert head.deploy["connectors"]["edge_0_1"]["name"] == connector
