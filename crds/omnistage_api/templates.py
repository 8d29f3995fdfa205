"""Pod templates: fragments of a pod that are merged into the one that Omnistage builds.

Only the parts that Omnistage itself reads are checked here. The API server judges the rest.
"""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, WithJsonSchema
from pydantic.alias_generators import to_camel

from omnistage_api import Json
from omnistage_api.quantities import Quantity

# Lists whose items are identified by a key, and whether a matching item is merged or replaced.
# A volume or a variable has exactly one source, so merging two would give an invalid one.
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
    """`pod` with `template` laid over it. Neither is changed."""
    merged = dict(pod)
    for key, value in template.items():
        old = pod.get(key)
        if value is None:
            continue
        if isinstance(value, dict):
            merged[key] = merge(old if isinstance(old, dict) else {}, value)
        elif key in _KEYED_LISTS and isinstance(value, list):
            merged[key] = _merge_items(old or [], value, *_KEYED_LISTS[key])
        elif key in _APPENDED_LISTS and isinstance(value, list):
            merged[key] = [*(old or []), *value]
        else:
            merged[key] = value
    return merged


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


class _Term(_Part):
    match_expressions: list[_Requirement] | None = None
    match_fields: list[_Requirement] | None = None


class _Terms(_Part):
    node_selector_terms: list[_Term]


class _NodeAffinity(_Part):
    required_during_scheduling_ignored_during_execution: _Terms | None = None


class _Affinity(_Part):
    node_affinity: _NodeAffinity | None = None


class _Spec(_Part):
    containers: list[_Container] | None = None
    init_containers: list[_Container] | None = None
    volumes: list[_Named] | None = None
    image_pull_secrets: list[_Named] | None = None
    tolerations: list[Json] | None = None
    node_selector: dict[str, str] | None = None
    affinity: _Affinity | None = None
    overhead: dict[str, Quantity] | None = None


class _Metadata(_Part):
    model_config = ConfigDict(extra="forbid")

    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class _Template(_Part):
    model_config = ConfigDict(extra="forbid")

    metadata: _Metadata | None = None
    spec: _Spec | None = None


def _checked(template: Json) -> Json:
    _Template.model_validate(template)
    if (template.get("spec") or {}).get("nodeName"):
        raise ValueError("nodeName would bypass placement; use a nodeSelector")
    return template


def _strings(description: str) -> dict[str, Any]:
    return {"type": "object", "additionalProperties": {"type": "string"}, "description": description}


PodTemplate = Annotated[
    Json,
    AfterValidator(_checked),
    WithJsonSchema(
        {
            "type": "object",
            "properties": {
                "metadata": {
                    "type": "object",
                    "description": "Labels and annotations to add to the pod.",
                    "properties": {
                        "labels": _strings("Labels to add."),
                        "annotations": _strings("Annotations to add."),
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
