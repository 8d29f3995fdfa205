"""Pod templates: fragments of a pod that are merged into the pod that Omnistage builds.

Only the parts that Omnistage itself reads are checked here. The API server validates the rest.
"""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, WithJsonSchema, model_validator
from pydantic.alias_generators import to_camel

from omnistage_api import Json, json_tree
from omnistage_api.quantities import Quantity
from omnistage_api.v1alpha1 import base

# Lists whose items are identified by a key, and whether a matching item is merged or replaced. A volume or a
# variable has exactly one source, so merging two would give an invalid item.
_KEYED_LISTS = {
    "containers": ("name", True),
    "initContainers": ("name", True),
    "env": ("name", False),
    "volumes": ("name", False),
    "volumeMounts": ("mountPath", False),
    "ports": ("containerPort", False),
    "imagePullSecrets": ("name", False),
}
_APPENDED_LISTS = {"tolerations", "envFrom"}


def merge(pod: Json, template: Json) -> Json:
    """Return `pod` with `template` merged in. Neither argument is changed."""
    merged = dict(pod)
    for key, value in template.items():
        old: Any = pod.get(key)
        if value is None:
            continue
        if isinstance(value, dict):
            merged[key] = merge(old if isinstance(old, dict) else {}, value)
        elif key in _KEYED_LISTS and _is_keyed(value, key):
            merged[key] = _merge_items(old if _is_keyed(old, key) else [], value, *_KEYED_LISTS[key])
        elif key in _APPENDED_LISTS and isinstance(value, list) and isinstance(old, list):
            merged[key] = [*old, *value]
        else:
            merged[key] = value
    return merged


def _is_keyed(items: Any, field: str) -> bool:
    """Return whether every item has the list's key.

    A list in an unexpected place may have the name of a keyed list, but other items.
    """
    key = _KEYED_LISTS[field][0]
    return isinstance(items, list) and all(
        isinstance(item, dict) and isinstance(item.get(key), str | int) for item in items
    )


def _merge_items(old: list[Json], new: list[Json], key: str, deep: bool) -> list[Json]:
    items = {item[key]: item for item in old}
    for item in new:
        items[item[key]] = merge(items.get(item[key], {}) if deep else {}, item)
    return list(items.values())


class _Part(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, strict=True)


class _Named(_Part):
    name: str


class _Mount(_Part):
    mount_path: str


class _Port(_Part):
    container_port: int


class _Resources(_Part):
    requests: dict[str, Quantity] | None = None
    limits: dict[str, Quantity] | None = None


class _Container(_Named):
    env: list[_Named] | None = None
    env_from: list[Json] | None = None
    ports: list[_Port] | None = None
    volume_mounts: list[_Mount] | None = None
    resources: _Resources | None = None


class _Requirement(_Part):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: list[str] | None = None

    @model_validator(mode="after")
    def _compares_with_a_number(self) -> Self:
        is_one_number = re.fullmatch(r"[-+]?[0-9]{1,18}", ",".join(self.values or ()))
        if self.operator in ("Gt", "Lt") and not is_one_number:
            raise ValueError(f'{self.operator} compares with one whole number; write values like ["8"]')
        return self


class _Term(_Part):
    match_expressions: list[_Requirement] | None = None
    match_fields: list[_Requirement] | None = None


class _Terms(_Part):
    node_selector_terms: list[_Term]


class _NodeAffinity(_Part):
    required_during_scheduling_ignored_during_execution: _Terms | None = None


class _Affinity(_Part):
    node_affinity: _NodeAffinity | None = None


class _Toleration(_Part):
    key: str | None = None
    operator: str | None = None
    value: str | None = None
    effect: str | None = None


class _Spec(_Part):
    containers: list[_Container] | None = None
    init_containers: list[_Container] | None = None
    volumes: list[_Named] | None = None
    image_pull_secrets: list[_Named] | None = None
    tolerations: list[_Toleration] | None = None
    node_selector: dict[str, str] | None = None
    affinity: _Affinity | None = None
    overhead: dict[str, Quantity] | None = None


class _Metadata(base.CamelModel):
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class _Template(base.CamelModel):
    metadata: _Metadata | None = None
    spec: _Spec | None = None


def _validate(template: Json) -> Json:
    if "metadata" in template:
        template = template | {"metadata": json_tree.without_nulls(template["metadata"])}
    _Template.model_validate(template)
    if (template.get("spec") or {}).get("nodeName"):
        raise ValueError("nodeName would bypass placement; use a nodeSelector")
    return template


def _string_map(description: str) -> dict[str, Any]:
    return {"type": "object", "additionalProperties": {"type": "string"}, "description": description}


PodTemplate = Annotated[
    Json,
    AfterValidator(_validate),
    WithJsonSchema(
        {
            "type": "object",
            "properties": {
                "metadata": {
                    "type": "object",
                    "description": "Labels and annotations to add to the pod.",
                    "properties": {
                        "labels": _string_map("Labels to add."),
                        "annotations": _string_map("Annotations to add."),
                    },
                },
                "spec": {
                    "type": "object",
                    "description": "Part of a PodSpec. Containers, variables, volumes and mounts merge by "
                    "name or path, tolerations are added, and other lists are replaced.",
                    "additionalProperties": True,
                },
            },
        }
    ),
]
