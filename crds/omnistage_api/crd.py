"""Generates the CustomResourceDefinitions from the models: `python -m omnistage_api.crd FOLDER...`.

The API server takes only structural schemas, so references are inlined and a type has no `null`
alternative. Defaults go into the descriptions, which leaves a stored object as its author wrote it.
"""

import json
import sys
from pathlib import Path

import yaml
from pydantic import BaseModel

from omnistage_api import GROUP, VERSION, Json
from omnistage_api.v1alpha1 import cel_rules, pipeline, status

_HEADER = "# Generated from the models in omnistage_api by `make generate`. Do not edit.\n"
# Deleting a CRD deletes every object of its kind.
_NEVER_PRUNE = {"argocd.argoproj.io/sync-options": "Prune=false,Delete=false"}
_AGE = ("Age", "date", ".metadata.creationTimestamp")


def files() -> dict[str, str]:
    """Return the YAML of each CRD, by the name of its file."""
    return {
        f"{crd['spec']['names']['plural']}.yaml": _HEADER + yaml.dump(crd, Dumper=_Dumper, sort_keys=False)
        for crd in (_pipeline_crd(), _stage_crd())
    }


def _pipeline_crd() -> Json:
    ready = '.status.conditions[?(@.type=="Ready")]'
    definition = _crd(
        "OmniPipeline",
        "omni",
        pipeline.OmniPipeline.__doc__ or "",
        (pipeline.PipelineSpec, status.PipelineStatus),
        [
            ("Ready", "string", f"{ready}.status"),
            ("Reason", "string", f"{ready}.reason"),
            ("Pods", "string", ".status.readyPods"),
            ("Accelerators", "string", ".status.accelerators"),
            ("URL", "string", ".status.url"),
            ("Rollout", "string", '.status.conditions[?(@.type=="UpToDate")].reason'),
        ],
        {},
    )
    root = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    root |= cel_rules.ON_CREATION
    _allow_nulls(root["properties"]["spec"])
    return definition


def _allow_nulls(node: Json) -> None:
    """Mark each optional field and map entry nullable, or server-side apply would reject a null there."""
    properties = node.get("properties", {})
    optional = [child for name, child in properties.items() if name not in node.get("required", ())]
    entries = [node["additionalProperties"]] if "additionalProperties" in node else []
    for child in (*optional, *entries):
        # No null passes an enum, even one that lists it.
        if "enum" not in child:
            child["nullable"] = True
    for child in (*properties.values(), *entries, *filter(None, [node.get("items")])):
        _allow_nulls(child)


def _stage_crd() -> Json:
    scale = {
        "specReplicasPath": ".spec.replicas",
        "statusReplicasPath": ".status.replicas",
        "labelSelectorPath": ".status.selector",
    }
    return _crd(
        "OmniStage",
        "ostage",
        "The replicas of one stage, of stages that share a pod, or of a cell. The operator creates it, "
        "and you may scale it.",
        (status.StageSpec, status.StageStatus),
        [
            ("Pipeline", "string", ".spec.pipeline"),
            ("Replicas", "integer", ".spec.replicas"),
            ("Ready", "integer", ".status.readyReplicas"),
        ],
        {"scale": scale},
    )


def _crd(
    kind: str,
    short_name: str,
    description: str,
    models: tuple[type[BaseModel], type[BaseModel]],
    columns: list[tuple[str, str, str]],
    subresources: Json,
) -> Json:
    spec_model, status_model = models
    plural = f"{kind.lower()}s"
    properties = {
        "spec": _schema(spec_model) | {"description": "The desired state."},
        "status": _schema(status_model) | {"description": "The state that the operator last observed."},
    }
    schema = {"description": description, "type": "object", "required": ["spec"], "properties": properties}
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}} | subresources,
        "additionalPrinterColumns": [
            {"name": name, "type": type_, "jsonPath": path} for name, type_, path in (*columns, _AGE)
        ],
        "schema": {"openAPIV3Schema": schema},
    }
    names = {"kind": kind, "plural": plural, "singular": kind.lower(), "shortNames": [short_name]}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{GROUP}", "annotations": _NEVER_PRUNE},
        "spec": {"group": GROUP, "scope": "Namespaced", "names": names, "versions": [version]},
    }


def _schema(model: type[BaseModel]) -> Json:
    schema = model.model_json_schema()
    return _structural(schema, schema.pop("$defs", {}))


def _structural(given: Json, definitions: Json) -> Json:
    """Return a JSON schema as a structural schema, with its references inlined."""
    node = dict(given)
    if "anyOf" in node:
        (only,) = (option for option in node.pop("anyOf") if option != {"type": "null"})
        node = only | node
    if "$ref" in node:
        node = definitions[node.pop("$ref").rpartition("/")[2]] | node
    node = _in_openapi_terms(node)
    if "properties" in node:
        node["properties"] = {key: _structural(sub, definitions) for key, sub in node["properties"].items()}
    for key in ("items", "additionalProperties"):
        if key in node:
            node[key] = _structural(node[key], definitions)
    return node


def _in_openapi_terms(node: Json) -> Json:
    """Rewrite the keywords of one node that OpenAPI v3 lacks or spells differently."""
    node.pop("title", None)
    default = node.pop("default", None)
    if "description" in node:
        shown = isinstance(default, str | int | float) and default != ""
        suffix = f" Default: {json.dumps(default)}." if shown else ""
        node["description"] = " ".join(node["description"].split()) + suffix
    if "const" in node:
        node["enum"] = [node.pop("const")]
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if flag in node:
            node |= {bound: node[flag], flag: True}
    if "patternProperties" in node:
        (node["additionalProperties"],) = node.pop("patternProperties").values()
    if keys := node.pop("propertyNames", {}).get("enum"):
        rule = {"rule": f"self.all(key, key in {keys})", "message": f"use one of: {', '.join(keys)}"}
        node["x-kubernetes-validations"] = [rule]
    if isinstance(node.get("additionalProperties"), bool) and node.pop("additionalProperties"):
        node["x-kubernetes-preserve-unknown-fields"] = True
    return node


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        for name, text in files().items():
            Path(folder, name).write_text(text)
