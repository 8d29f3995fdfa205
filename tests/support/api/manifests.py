"""Manifests for the tests: the shipped ones, and edits of one that sets every field."""

import json
import re
from pathlib import Path

import pytest
import yaml

from hack import paths
from omnistage_api import API_VERSION, loader
from omnistage_api.errors import ManifestError
from omnistage_api.resolved import resolve
from omnistage_api.v1alpha1.pipeline import Accelerator
from omnistage_api.validation import spec_warnings

ROOT = paths.ROOT
FULL_FILE = Path(__file__).with_name("full.yaml")
OMNI_FILE = Path(__file__).with_name("full_omni.yaml")
IMAGE_FILE = ROOT / "deploy/image.yaml"
SHIPPED = sorted((ROOT / "deploy").glob("*.yaml"))
REMOVED = object()

_TEXTS = {file: json.dumps(yaml.safe_load(file.read_text())) for file in (FULL_FILE, OMNI_FILE, IMAGE_FILE)}


def omni(pipeline="qwen3_omni_moe", model="example/model", **spec):
    """The shortest manifest for one of vLLM-Omni's pipelines."""
    spec = {"model": model, "pipeline": pipeline} | spec
    return {"apiVersion": API_VERSION, "kind": "OmniPipeline", "metadata": {"name": "omni"}, "spec": spec}


def omni_spec(*args, **spec):
    return loader.parse(omni(*args, **spec)).spec


def child(*stages, of="qwen3_omni_moe", **values):
    """A manifest whose deploy spec is merged into a pipeline's file of the same name."""
    return omni(of, deploy={"base_config": f"{of}.yaml", "stages": list(stages)} | values)


def warnings(manifest):
    return dict(spec_warnings.warnings(resolve(loader.parse(manifest).spec)))


def full(edits=None, file=FULL_FILE):
    """full.yaml, with each value of `edits` put at its path, such as `spec.stages[0].name`."""
    manifest = json.loads(_TEXTS[file])
    for path, value in (edits or {}).items():
        put(
            manifest,
            [int(step) if step.isdigit() else step for step in re.findall(r"[^.\[\]]+", path)],
            value,
        )
    return manifest


def put(node, steps, value):
    *parents, last = steps
    for step in parents:
        node = node[step]
    if value is REMOVED:
        del node[last]
    elif isinstance(node, list):
        node[last : last + 1] = [value]
    else:
        node[last] = value


def spec(edits=None):
    return loader.parse(full(edits)).spec


def first_stage(manifest):
    """Stage 0 of the manifest, with its final deploy values."""
    return resolve(loader.parse(manifest).spec).sizing().stages[0]


def settings(spec, stage_id, platform):
    groups = resolve(spec).groups(Accelerator(platform=platform))
    return next(stage for group in groups for stage in group.unit.stages if stage.stage_id == stage_id)


def pods(spec, platform="cuda"):
    """A cell's pods, each on the first entry of that platform that its first stage may use."""
    found = []
    for stage in resolve(spec).stages:
        entry = resolve(spec).entry_on(stage.model_stage, platform)
        assert resolve(spec).obstacle(entry) is None
        leads = [group for group in resolve(spec).groups(entry) if group.stage_ids[0] == stage.stage_id]
        found += [(entry, group) for group in leads for _ in range(group.replicas)]
    return found


def problems(manifest):
    """Why the loader rejects the manifest, as messages by path."""
    with pytest.raises(ManifestError) as error:
        loader.parse(manifest)
    return dict(error.value.problems)


def error_text(data):
    """What a user reads when the file is rejected."""
    with pytest.raises(ManifestError) as error:
        loader.load(data.encode() if isinstance(data, str) else data)
    return str(error.value)
