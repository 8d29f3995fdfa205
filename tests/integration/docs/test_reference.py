"""docs/reference/fields.md, against the models and the CRDs."""

import re

import pytest
import yaml
from pydantic import create_model

from hack import reference
from omnistage_api import crd
from omnistage_api.v1alpha1 import policies


def test_the_page_is_current():
    is_current = reference.PAGE.read_text() == reference.text()
    assert is_current, "docs/reference/fields.md differs from the models: run `make generate`"


def fields(schema):
    for name, field in schema.get("properties", {}).items():
        yield name, re.sub(r" Default: \S+$", "", field["description"])
        yield from fields(field)
    for key in ("items", "additionalProperties"):
        yield from fields(schema[key]) if key in schema else ()


def test_each_field_of_the_crds_has_a_row_with_its_meaning():
    rows = re.findall(
        r"^\| `(\w+)` \|.* \| (.+?)(?: Default: \S+)? \|$", reference.PAGE.read_text(), re.MULTILINE
    )
    roots = [
        yaml.load(text, yaml.CSafeLoader)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
        for text in crd.files().values()
    ]
    assert set(rows) == {field for root in roots for part in root.values() for field in fields(part)}


@pytest.mark.parametrize("kind", [int, policies.Rollout])
def test_a_field_with_no_description_stops_the_generator(kind, monkeypatch):
    monkeypatch.setattr(reference, "_RESOURCES", {"Thing": {"spec": create_model("Spec", bare=kind)}})
    with pytest.raises(ValueError, match=r"spec\.bare has no description"):
        reference.text()


@pytest.mark.parametrize(
    "row",
    [
        "| `queueWaitSeconds` | number | `0.5` | above 0, up to 86,400 |",
        "| `stage_id` | integer | Required | 0 to 15 |",
        "| `async_chunk` | boolean | `true` |  |",
        "| `strategy` | string | `Pack` | `Pack`, `Spread` |",
        "| `mediaHosts` | list of host |  | up to 64 entries; each up to 259 characters |",
    ],
)
def test_a_row_has_the_type_the_default_and_the_limits(row):
    assert row in reference.PAGE.read_text()
