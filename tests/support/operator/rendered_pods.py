"""Plans a manifest, and reads the pods that the operator would create for it."""

from tests.support.objects import GPU, gpus, node, pipeline
from tests.support.operator.simulated_cluster import plan

LARGE_NODE = node("a", {GPU: 8, "rdma/ib": 1})


def first_stage_pod(manifest, *objects, **options):
    spec = plan(manifest, LARGE_NODE, *objects, **options).pods[0].body["spec"]
    return spec, spec["containers"][0]


def env(container):
    return {
        variable["name"]: variable.get("value", variable.get("valueFrom")) for variable in container["env"]
    }


def env_template(**variables):
    listed = [{"name": name, "value": value} for name, value in variables.items()]
    return {"spec": {"containers": [{"name": "stage", "env": listed}]}}


def stage_and_gateway_specs(manifest):
    """Return the specs of the manifest's first stage pod and of its gateway."""
    result = plan(manifest, gpus("a", "H100", 8))
    (gateway,) = (body for body in result.objects if body["kind"] == "Deployment")
    return result.pods[0].body["spec"], gateway["spec"]["template"]["spec"]


def flags(spec):
    return dict(argument.split("=", 1) for argument in spec["containers"][0]["args"])


def catalogue_pipeline(name="qwen3_tts", **spec):
    return pipeline() | {"spec": {"model": "m", "pipeline": name, **spec}}
