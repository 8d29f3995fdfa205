"""The pydantic models of the resources in `omnistage.io/v1alpha1`.

The docstring of a field is its description in the CRD and in the field reference. Run `make generate` after
changing one.

Modules, from the top layer down:

- `status`: the status of an OmniPipeline, its reasons, and the OmniStage.
- `pipeline`: the OmniPipeline and its spec.
- `policies`: the settings of rollouts, timeouts, autoscaling and tracing.
- `cel_rules`: the CEL rules that involve several fields of the spec.
- `pod_templates`: validates and merges pod templates.
- `deploy`: `spec.deploy`, which sizes and connects the stages.
- `topology`: `spec.topology`, which describes the stages.
- `base`: the base classes of the models.
"""
