"""Examples that must do more than be accepted."""

import pytest

from hack import paths
from omnistage_api import loader
from omnistage_api.cells import plan
from omnistage_api.resolved import resolve
from tests.integration.docs import examples
from tests.support import manual
from tests.support.api import manifests


def test_the_connector_examples_get_the_connectors_that_they_promise():
    blocks = [
        block
        for block in manual.blocks(paths.ROOT / "docs/concepts/connectors.md")
        if block.language == "yaml"
    ]
    for block, connector in zip(blocks, ["MooncakeTransferEngineConnector", "NixlConnector"], strict=True):
        spec = loader.parse(examples.of(block)[0].body).spec
        head = plan.members(resolve(spec), "cell", "head", manifests.pods(spec))[0]
        assert head.deploy["connectors"]["edge_0_1"]["name"] == connector


@pytest.mark.parametrize(
    "text", ["gateway: {replica: 2}\n", "# Over deploy/qwen3-tts.yaml\nspec: {voices: {}}\n"]
)
def test_a_mistake_in_a_fragment_reaches_the_loader(text):
    (example,) = examples.of(manual.Block("page.md:1", "yaml", text))
    with pytest.raises(loader.ManifestError, match=r"spec\.(gateway\.replica|voices\.claimName)"):
        loader.parse(example.body)
