"""Walks the generated schemas, so that a new field or limit is tested without a new row."""

import functools

import yaml

from omnistage_api import crd, errors
from tests.support.api import manifests


@functools.cache
def roots():
    definitions = {name: yaml.load(text, yaml.CSafeLoader) for name, text in crd.files().items()}
    return {name: d["spec"]["versions"][0]["schema"]["openAPIV3Schema"] for name, d in definitions.items()}


def pipeline_spec():
    return roots()["omnipipelines.yaml"]["properties"]["spec"]


def nodes(schema, path):
    """Every schema at or below this one, by path. `*` stands for any item or key."""
    yield path, schema
    for name, child in schema.get("properties", {}).items():
        yield from nodes(child, f"{path}.{name}")
    if child := schema.get("items") or schema.get("additionalProperties"):
        yield from nodes(child, f"{path}.*")


def examples(file):
    """For each schema path that the manifest uses: the first real path, its value and its schema."""
    found = {}

    def visit(value, schema, general, steps):
        found.setdefault(general, (errors.field_path(steps), value, schema))
        other = schema.get("items") or schema.get("additionalProperties")
        children = (
            enumerate(value) if isinstance(value, list) else value.items() if isinstance(value, dict) else ()
        )
        for key, child in children:
            if key in schema.get("properties", {}):
                visit(child, schema["properties"][key], f"{general}.{key}", [*steps, key])
            elif other and "." not in str(key):
                visit(child, other, f"{general}.*", [*steps, key])

    visit(manifests.full(file=file)["spec"], pipeline_spec(), "spec", ["spec"])
    return found


def _beyond(schema, value):
    """For each keyword of the schema, a value that it forbids."""
    wrong_type = {
        "string": ["x"],
        "integer": "1",
        "number": "1",
        "boolean": "true",
        "array": {},
        "object": [],
    }
    breakers = {
        "type": lambda name: wrong_type[name],
        "enum": lambda _: "other",
        "pattern": lambda _: "no good",
        "minimum": lambda bound: bound if schema.get("exclusiveMinimum") else bound - 1,
        "maximum": lambda bound: bound if schema.get("exclusiveMaximum") else bound + 1,
        "minLength": lambda bound: "x" * (bound - 1),
        "maxLength": lambda bound: "x" * (bound + 1),
        "minItems": lambda bound: value[: bound - 1],
        "maxItems": lambda bound: value[:1] * (bound + 1),
        "maxProperties": lambda bound: {f"k{n}": next(iter(value.values())) for n in range(bound + 1)},
    }
    return {keyword: breaker(schema[keyword]) for keyword, breaker in breakers.items() if keyword in schema}


def all_examples():
    files = (manifests.IMAGE_FILE, manifests.OMNI_FILE, manifests.FULL_FILE)
    return {general: (file, *example) for file in files for general, example in examples(file).items()}


def violations():
    """One manifest for each limit of the schema, as (keyword, path, manifest)."""
    for file, path, value, schema in all_examples().values():
        for keyword, wrong in _beyond(schema, value).items():
            yield keyword, path, manifests.full({path: wrong}, file)
        for name in schema.get("required", ()):
            yield "required", f"{path}.{name}", manifests.full({f"{path}.{name}": manifests.REMOVED}, file)
