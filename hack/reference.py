"""Writes docs/reference/fields.md, which lists every field of both resources, from the models' JSON schemas.

The CRDs have the same fields, but in the API server's terms: there a shared part is repeated wherever it is
used, and a default is only prose.
"""

import json
import re
from collections.abc import Iterator

from pydantic import BaseModel, TypeAdapter

from hack import paths
from omnistage_api import API_VERSION, Json, quantities
from omnistage_api.v1alpha1 import deploy, pipeline, policies, status, topology

PAGE = paths.ROOT / "docs" / "reference" / "fields.md"

_OPENING = f"""\
<!-- Generated from the models in omnistage_api by `make generate`. Do not edit. -->

# Field reference

Every field of OmniPipeline and OmniStage, in `{API_VERSION}`.
[The manifest](../concepts/pipelines.md) shows how they fit
together, and `kubectl explain omnipipeline.spec` gives the same from a cluster. A field set to `null` [counts
as absent](../concepts/pipelines.md#values-that-yaml-or-kubectl-would-change).
Where no default is shown, the field is
unset or empty.
"""
_RESOURCES: dict[str, dict[str, type[BaseModel]]] = {
    "OmniPipeline": {"spec": pipeline.PipelineSpec, "status": status.PipelineStatus},
    "OmniStage": {"OmniStage spec": status.StageSpec, "OmniStage status": status.StageStatus},
}
# The name of each type of string that a pattern restricts.
_FORMATS = {
    deploy.DEVICES_PATTERN: "device list",
    pipeline.KEY_PATTERN: "Secret key",
    pipeline.MEDIA_HOST_PATTERN: "host",
    pipeline.ORIGIN_PATTERN: "origin",
    pipeline.NAME_PATTERN: "object name",
    pipeline.RESOURCE_PATTERN: "resource name",
    policies.Tracing.model_json_schema()["properties"]["endpoint"]["pattern"]: "http or https URL",
    topology.NAME_PATTERN: "name of letters, digits, `-`, `_` and `.`",
    TypeAdapter(quantities.Memory).json_schema()["pattern"]: "amount of memory",
    TypeAdapter(quantities.Quantity).json_schema()["pattern"]: "quantity",
}
_COUNTED = {"Length": "characters", "Items": "entries", "Properties": "entries"}
_WRITTEN_DEFAULT = re.compile(r' Default: (true|false|\d+|"\w+")\.$')


def text() -> str:
    """Return the page's Markdown."""
    blocks = [_OPENING.strip()]
    titles: dict[str, str] = {}
    for kind, parts in _RESOURCES.items():
        blocks.append(f"## {kind}")
        for title, model in parts.items():
            schema = model.model_json_schema()
            blocks += _sections(title, _inlined(schema, schema.pop("$defs", {})), titles)
    return "\n\n".join(blocks) + "\n"


def _inlined(given: Json, definitions: Json) -> Json:
    """Return the schema with its references inlined, and without its `null` alternatives."""
    node = dict(given)
    if "anyOf" in node:
        (only,) = (option for option in node.pop("anyOf") if option != {"type": "null"})
        node = only | node
    if "$ref" in node:
        # A class's own description must not be used for a field which has none.
        shared = definitions[node.pop("$ref").rpartition("/")[2]]
        node = {key: value for key, value in shared.items() if key != "description"} | node
    if "patternProperties" in node:
        (node["additionalProperties"],) = node.pop("patternProperties").values()
    if "properties" in node:
        node["properties"] = {
            name: _inlined(child, definitions) for name, child in node["properties"].items()
        }
    for key in ("items", "additionalProperties"):
        if isinstance(node.get(key), dict):
            node[key] = _inlined(node[key], definitions)
    return node


def _sections(title: str, node: Json, titles: dict[str, str]) -> Iterator[str]:
    """Yield an object's section, and then those of its nested objects that have no section yet.

    `titles` has the title of each object's section, by `_identity`.
    """
    first_seen = {}
    for name, field in node["properties"].items():
        for path, part in _nested_objects(f"{title}.{name}", field):
            if titles.setdefault(_identity(part), path) == path:
                first_seen[path] = part
    yield f"### `{title}`"
    names = sorted(node["properties"], key=lambda name: name not in node.get("required", ()))
    rows = (_row(title, name, node, titles) for name in names)
    yield "\n".join(["| Field | Type | Default | Limits | Meaning |", "|---|---|---|---|---|", *rows])
    if node.get("additionalProperties") is True:
        yield "The API server lets [other keys](../concepts/pipelines.md#sizing) through."
    if rules := node.get("x-kubernetes-validations"):
        yield "`kubectl apply` also has these checks, each given with the remedy that it prints:"
        yield "\n".join(f"- `{rule['fieldPath'].lstrip('.')}`: {rule['message']}." for rule in rules)
    for path, part in first_seen.items():
        yield from _sections(path, part, titles)


def _nested_objects(path: str, node: Json) -> Iterator[tuple[str, Json]]:
    if "properties" in node:
        yield path, node
    elif "items" in node:
        yield from _nested_objects(f"{path}[]", node["items"])
    elif isinstance(node.get("additionalProperties"), dict):
        yield from _nested_objects(f"{path}.*", node["additionalProperties"])


def _identity(part: Json) -> str:
    """Return a key that is equal for objects with the same fields."""
    return json.dumps(part["properties"])


def _row(title: str, name: str, parent: Json, titles: dict[str, str]) -> str:
    field = parent["properties"][name]
    meaning = " ".join(field.get("description", "").split())
    if not meaning:
        raise ValueError(f"{title}.{name} has no description: put a docstring under the field")
    if name in parent.get("required", ()):
        default = "Required"
    elif written := _WRITTEN_DEFAULT.search(meaning):
        # The model leaves it unset, so that it cannot hide the value of a `base_config`.
        default = _code(written[1].strip('"'))
        meaning = meaning[: written.start()]
    else:
        given = field.get("default")
        default = "" if given in (None, "", []) or isinstance(given, dict) else _code(given)
    return f"| `{name}` | {_type(field, titles)} | {default} | {'; '.join(_limits(field))} | {meaning} |"


def _code(value: object) -> str:
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _type(node: Json, titles: dict[str, str]) -> str:
    if "properties" in node:
        anchor = re.sub(r"[^\w ]", "", titles[_identity(node)].lower()).replace(" ", "-")
        return f"[object](#{anchor})"
    if "items" in node:
        return f"list of {_type(node['items'], titles)}"
    values = node.get("additionalProperties")
    if isinstance(values, dict):
        return f"map of {_type(values, titles)}"
    if "pattern" in node:
        return _FORMATS[node["pattern"]]
    return "time" if node.get("format") == "date-time" else str(node.get("type", "any"))


def _limits(node: Json) -> Iterator[str]:
    if "enum" in node:
        yield ", ".join(map(_code, node["enum"]))
    if keys := node.get("propertyNames", {}).get("enum"):
        yield f"keys {', '.join(map(_code, keys))}"
    if node.get("type") in ("integer", "number"):
        yield from _range(node)
    for suffix, unit in _COUNTED.items():
        least, most = node.get(f"min{suffix}"), node.get(f"max{suffix}")
        if most:
            yield f"{least or 'up'} to {most:,} {unit}"
        elif least:
            yield "not empty" if least == 1 else f"{least} {unit} or more"
    if "items" in node:
        yield from (f"each {limit}" for limit in _limits(node["items"]))


def _range(node: Json) -> Iterator[str]:
    least, most = node.get("minimum"), node.get("maximum")
    if "exclusiveMaximum" in node and node["type"] == "integer":
        most = node["exclusiveMaximum"] - 1
    if "exclusiveMinimum" in node:
        yield f"above {node['exclusiveMinimum']:,}" + (f", up to {most:,}" if most is not None else "")
    elif least is not None:
        yield f"{least:,} or more" if most is None else f"{least:,} to {most:,}"
    elif most is not None:
        yield f"up to {most:,}"


if __name__ == "__main__":
    PAGE.write_text(text())
