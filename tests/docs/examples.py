"""Sorts the manual's YAML by what it is. What fits no kind, or several, is an error."""

import re
from typing import NamedTuple

import yaml

from hack import paths
from omnistage_api import yaml_io
from omnistage_api.resolution import merging
from omnistage_api.v1alpha1.pipeline import PipelineSpec
from tests.docs import pages
from tests.objects import CHART

_SPEC_KEYS = {field.alias for field in PipelineSpec.model_fields.values()}
_VALUES_KEYS = set(yaml.safe_load((CHART / "values.yaml").read_text()))


class Example(NamedTuple):
    kind: str
    body: object


def blocks():
    """Those marked as YAML, and any that holds an object, as a shell's here-document may."""
    every = (block for page in pages.ALL for block in pages.blocks(page))
    return [each for each in every if each.language in ("yaml", "yml") or "apiVersion" in each.text]


def of(block):
    if block.language not in ("yaml", "yml"):
        raise ValueError("an object belongs in a block of its own, marked as yaml")
    if quoted := re.match(r"# From (\S+)\n", block.text):
        if block.text[quoted.end() :] not in (paths.ROOT / quoted[1]).read_text():
            raise ValueError(f"{quoted[1]} does not hold these lines")
        return [Example("quotation", quoted[1])]
    if block.text.startswith("# A deploy file of vLLM-Omni"):
        return [Example("deploy file", block.text)]
    base = re.match(r"# Over (\S+)\n", block.text)
    bodies = yaml_io.read(block.text.encode())
    if not bodies:
        raise ValueError("it is empty")
    return [_classified(body, base[1] if base else "deploy/voice.yaml") for body in bodies]


def _classified(body, base):
    keys = set(body) if isinstance(body, dict) else {None}
    if keys >= {"apiVersion", "kind"}:
        return Example("pipeline" if body["kind"] == "OmniPipeline" else "object", body)
    is_fragment, is_values = keys == {"spec"} or keys <= _SPEC_KEYS, keys <= _VALUES_KEYS
    if is_fragment == is_values:
        raise ValueError("it must be whole objects, a fragment of a pipeline's spec, or Helm values")
    return (
        Example("values", body)
        if is_values
        else Example("pipeline", _laid_over(base, body.get("spec", body)))
    )


def _laid_over(name, fragment):
    """Mappings merge, and lists replace. A new topology leaves nothing of the base that names its stages."""
    base = yaml.load((paths.ROOT / name).read_text(), yaml.CSafeLoader)
    if "topology" in fragment:
        base["spec"] = {"model": base["spec"]["model"]}
    return merging.deep(base, {"spec": fragment})
