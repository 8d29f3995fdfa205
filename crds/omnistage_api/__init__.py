"""Omnistage's resources as pydantic models, their validation, and their resolution into what pods run.

A manifest comes in through `loader.parse`. `resolved.resolve` then returns everything that follows from it.

Modules, from the top layer down:

- `crd`: generates the CustomResourceDefinitions.
- `importer`: converts a vLLM-Omni deploy file into a manifest.
- `loader`: parses and validates a manifest.
- `validation`: the errors and warnings that go beyond the schema.
- `cells`: the settings of each pod of a vLLM-Omni cell.
- `resolved`: `resolve(spec)` and `ResolvedPipeline`.
- `resolution`: the steps from a spec's deploy values to its sizing and its pods.
- `contract`: further settings, ports and routes that the operator and the pods share.
- `wiring`: the files that a stage pod reads, its ports and its exit codes.
- `runtimes`: the table of differences between the runtimes.
- `catalogue`: the pipelines and deploy files that vLLM-Omni ships.
- `presets`: Omnistage's names for the tasks of a model.
- `v1alpha1`: the models of OmniPipeline and OmniStage.
- `yaml_io`: reads and writes YAML as kubectl does.
- `yaml_scalars`: what an unquoted scalar means to kubectl and to vLLM-Omni.
- `json_tree`: walks and rewrites JSON values.
- `quantities`: parses Kubernetes quantities.
- `platforms`: the table of accelerator vendors.
- `secret_patterns`: masks secrets in text.
- `errors`: the form of an error in a manifest.
"""

from typing import Any, TypeAlias

GROUP = "omnistage.io"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

Json: TypeAlias = dict[str, Any]
