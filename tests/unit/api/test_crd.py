"""The generated CRDs, as far as they can be checked with no API server."""

import pytest

from omnistage_api import crd
from tests.support.api import manifests, schemas
from tests.support.api.mistakes import MISTAKES


@pytest.mark.parametrize("folder", ["crds", "charts/omnistage/crds"])
def test_the_committed_yaml_is_current(folder):
    committed = {path.name: path.read_text() for path in (manifests.ROOT / folder).glob("*.yaml")}
    is_current = committed == crd.files()
    assert is_current, f"{folder}/ differs from the models: run `make generate`"


def test_every_field_has_a_description():
    every = [node for name, root in schemas.roots().items() for node in schemas.nodes(root, name)]
    assert [path for path, schema in every if not path.endswith("*") and not schema.get("description")] == []


def test_the_full_manifest_sets_every_field():
    fields = {path for path, _ in schemas.nodes(schemas.pipeline_spec(), "spec") if not path.endswith("*")}
    assert fields - schemas.all_examples().keys() == set(), (
        "add these to tests/support/api/full.yaml or full_omni.yaml"
    )


def test_every_rule_has_a_mistake_that_breaks_it():
    every = schemas.nodes(schemas.pipeline_spec(), "spec")
    messages = [rule["message"] for _, schema in every for rule in schema.get("x-kubernetes-validations", ())]
    remedies = [mistake.at_apply[1] for mistake in MISTAKES.values()]
    assert messages
    assert [message for message in messages if not any(map(message.endswith, remedies))] == []
