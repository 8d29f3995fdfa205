"""The two ways to put the same pods on a cluster: as an OmniPipeline, or as plain Deployments."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from benchmarks.placement import most_allocated
from omnistage_api import Json
from omnistage_operator import names
from tests.support import objects
from tests.support.operator import simulated_cluster

Shape: TypeAlias = Sequence[int]
"""A pipeline, as the number of GPUs of each stage."""
Builder: TypeAlias = Callable[[str, Shape], list[Json]]
"""Returns the objects to apply for a name and a shape."""

MIXED_SHAPES: list[Shape] = [*[[1]] * 6, *[[1, 1]] * 3, [2, 2], [8], *[[2, 4]] * 2]


def as_pipeline(name: str, shape: Shape) -> list[Json]:
    sizing = {index: {"tensor_parallel_size": gpus} for index, gpus in enumerate(shape)}
    return [objects.pipeline(name, len(shape), sizing, on=[{"platform": "cuda", "minMemory": "80GB"}])]


def as_deployments(name: str, shape: Shape) -> list[Json]:
    """Return a Deployment for each pod that Omnistage would create, the gateway's too, with no affinity."""
    rendered = simulated_cluster.plan(*as_pipeline(name, shape), objects.gpus("any", "H100", 64)).objects
    pod_specs = {body["metadata"]["name"]: body["spec"] for body in rendered if body["kind"] == "Pod"}
    (gateway,) = (body["spec"]["template"] for body in rendered if body["kind"] == "Deployment")
    pod_specs[f"{name}-gateway"] = gateway["spec"] | {"serviceAccountName": "default"}
    deployments = []
    for pod_name, spec in pod_specs.items():
        labels = {"app": pod_name, names.PIPELINE: name}
        template = {
            "metadata": {"labels": labels},
            "spec": spec | {"affinity": {}, "schedulerName": most_allocated.SCHEDULER_NAME},
        }
        deployments.append(
            {
                "apiVersion": "apps/v1",
                "kind": "Deployment",
                "metadata": {"name": pod_name},
                "spec": {"selector": {"matchLabels": labels}, "template": template},
            }
        )
    return deployments
