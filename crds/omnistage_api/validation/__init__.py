"""Checks of a spec that go beyond its schema. A problem rejects the spec, and a warning does not.

Each check takes a `ResolvedPipeline`, and yields `errors.Problem` values that name a field and a remedy.

Modules, from the top layer down:

- `checks`: runs the checks that reject a spec, in phases for each runtime.
- `spec_warnings`: collects the warnings about a valid spec.
- `host_settings`: warns of paths and device variables that cannot work in a pod.
- `ratcheting`: runs the checks that reject only values which are new.
- `unsupported`: engine arguments and model sources that Omnistage cannot support.
- `literals`: values that YAML or `kubectl apply` would change.
- `nulls`: nulls that would not have their intended effect.
- `ignored_fields`: warns of fields that have no effect.
- `feasibility`: decides when an obstacle on one platform rejects the whole spec.
- `autoscaling`: the rules of `autoscaling`.
- `kv_transfer`: the rules of `omni_kv_config` in the native runtime.
- `stage_graph`: the rules of a topology's graph and engines.
- `diffusion`: the rules of `diffusers` stages.
- `processors`: the rules of the processors that a topology names.
- `connectors`: the rules of the native runtime's connectors.
- `native`: the fields and keys that the native runtime does not have.
- `vllm_omni`: the rules that only the `vllm-omni` runtime has.
- `field_paths`: finds where in a spec a deploy value is written.
"""
