"""Classifies the manual's YAML blocks, so that each can be given to the tool that would read it.

The first line of a block can say what it is:

- `# From FILE`: a quotation, which that file must contain.
- `# Over FILE`: a fragment to merge into that manifest. Other fragments are merged into deploy/voice.yaml.
- `# A deploy file of vLLM-Omni`: input for `omnistage import`.

Any other block must be whole Kubernetes objects, a fragment of a pipeline's spec, or Helm values.
"""

import re
from typing import NamedTuple

import yaml

from hack import paths
from omnistage_api import yaml_io
from omnistage_api.resolution import merging
from omnistage_api.v1alpha1.pipeline import PipelineSpec
from tests.support import manual
from tests.support.objects import CHART

_SPEC_KEYS = {field.alias for field in PipelineSpec.model_fields.values()}
_VALUES_KEYS = set(yaml.safe_load((CHART / "values.yaml").read_text()))


class Example(NamedTuple):
    """One document of a YAML block, with the kind that decides how it is checked."""

    kind: str
    body: object


def blocks():
    """Return the blocks that are marked as YAML or that hold an object, as a here-document may."""
    every = (block for page in manual.ALL for block in manual.blocks(page))
    return [block for block in every if block.language in ("yaml", "yml") or "apiVersion" in block.text]


def of(block):
    """Return the block's examples. Raise ValueError if it fits no kind, or more than one."""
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
    is_fragment = keys == {"spec"} or keys <= _SPEC_KEYS
    is_values = keys <= _VALUES_KEYS
    if is_fragment == is_values:
        raise ValueError("it must be whole objects, a fragment of a pipeline's spec, or Helm values")
    if is_values:
        return Example("values", body)
    return Example("pipeline", _merged_into(base, body.get("spec", body)))


def _merged_into(name, fragment):
    """Return the named manifest with the fragment merged in. A new topology keeps only the base's model."""
    base = yaml.load((paths.ROOT / name).read_text(), yaml.CSafeLoader)
    if "topology" in fragment:
        base["spec"] = {"model": base["spec"]["model"]}
    return merging.deep(base, {"spec": fragment})
