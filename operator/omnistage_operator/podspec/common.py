"""Fragments that several objects share: metadata, the base of a pod, probes, and the merging of layers."""

import math
from collections.abc import Iterable

from omnistage_api import API_VERSION, Json, wiring
from omnistage_api.v1alpha1 import pod_templates
from omnistage_operator import names
from omnistage_operator.revisions import Revision

_USER = 65532
RESTRICTED_CONTAINER: Json = {
    "terminationMessagePolicy": "FallbackToLogsOnError",
    "securityContext": {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "readOnlyRootFilesystem": True,
    },
}
# The time for the engines to shut down after a drain.
_SHUTDOWN_SECONDS = 15
_STARTUP_PERIOD_SECONDS = 2


def child_object(
    revision: Revision, api_version: str, kind: str, name: str, labels: dict[str, str] | None = None
) -> Json:
    """Return the type and the metadata of an object that the pipeline owns."""
    parent = revision.pipeline.metadata
    metadata = {"name": name, "namespace": parent.namespace, "labels": labels or names.labels(parent.name)}
    owner = owned_by("OmniPipeline", parent.name, parent.uid)
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata | owner}


def owned_by(kind: str, name: str, uid: str) -> Json:
    """Return the `ownerReferences` field, or nothing if the owner is only a file and so has no uid."""
    if not uid:
        return {}
    owner = {"apiVersion": API_VERSION, "kind": kind, "name": name, "uid": uid}
    return {"ownerReferences": [owner | {"controller": True, "blockOwnerDeletion": True}]}


def owned_by_stage(body: Json, stage: Json) -> Json:
    """Return a pod or a ResourceClaim with its OmniStage as the owner."""
    owner = owned_by("OmniStage", stage["metadata"]["name"], stage["metadata"]["uid"])
    return body | {"metadata": body["metadata"] | owner}


def base_pod(revision: Revision, name: str, image: str, command: list[str], arguments: list[str]) -> Json:
    """Return the first layer of a stage or gateway pod, which mounts the revision's ConfigMap and token.

    It meets the `restricted` Pod Security Standard.
    """
    non_default_timeouts = revision.pipeline.spec.timeouts.model_dump_json(
        by_alias=True, exclude_defaults=True
    )
    timeouts = [] if non_default_timeouts == "{}" else [f"--timeouts={non_default_timeouts}"]
    main = {
        "name": name,
        "image": image,
        "command": command,
        "args": [f"--config={wiring.CONFIG_DIR}", f"--revision={revision.id}", *arguments, *timeouts],
        # In most images, the pod's uid has no home folder and no user name.
        "env": [*env_vars({"HOME": "/tmp", "USER": "omnistage"}), *_tracing_env(revision)],
        "volumeMounts": [
            {"name": "config", "mountPath": wiring.CONFIG_DIR, "readOnly": True},
            {"name": "tmp", "mountPath": "/tmp"},
        ],
        **RESTRICTED_CONTAINER,
    }
    spec = {
        "containers": [main],
        "volumes": [config_volume(revision), {"name": "tmp", "emptyDir": {}}],
        # A Service named vllm would otherwise set VLLM_PORT to a URL, which vLLM cannot start with.
        "enableServiceLinks": False,
        "imagePullSecrets": [{"name": secret} for secret in revision.settings.images.pull_secrets],
        "priorityClassName": revision.pipeline.spec.priority_class_name,
        "securityContext": {
            "runAsNonRoot": True,
            **run_as_ids(revision),
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    return {"spec": {key: value for key, value in spec.items() if value not in (None, [])}}


def run_as_ids(revision: Revision) -> dict[str, int]:
    """Return the ids that the pods run with: those that the namespace is assigned, or else fixed ones.

    A user is always named, because vLLM-Omni's images would run as root.
    """
    if assigned := revision.settings.admission.ids:
        return {"runAsUser": assigned.user, "fsGroup": assigned.fs_group}
    return {"runAsUser": _USER, "runAsGroup": _USER, "fsGroup": _USER}


def _tracing_env(revision: Revision) -> list[Json]:
    tracing = revision.pipeline.spec.tracing
    if not tracing:
        return []
    pipeline = revision.pipeline.metadata
    attributes = f"omnistage.pipeline={pipeline.name},k8s.namespace.name={pipeline.namespace}"
    values = tracing.variables() | {"OTEL_RESOURCE_ATTRIBUTES": f"{attributes},k8s.pod.name=$(POD_NAME)"}
    return [field_env_var("POD_NAME", "metadata.name"), *env_vars(values)]


def grace_period(drain_seconds: int) -> Json:
    """Return a layer that gives the pod time to drain, and then to shut down."""
    return {"spec": {"terminationGracePeriodSeconds": drain_seconds + _SHUTDOWN_SECONDS}}


def config_volume(revision: Revision, *more: Json) -> Json:
    """Return the projected volume with the revision's ConfigMap, the pipeline token, and `more` sources."""
    sources = [
        {"configMap": {"name": revision.name(revision.id)}},
        {"secret": {"name": revision.token_secret}},
    ]
    return {"name": "config", "projected": {"sources": [*sources, *more]}}


def env_vars(values: dict[str, str]) -> list[Json]:
    return [{"name": name, "value": value} for name, value in values.items()]


def field_env_var(variable: str, path: str) -> Json:
    """Return an environment variable that holds a field of the pod."""
    return {"name": variable, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def probe(path: str, port: int, period: int, failures: int) -> Json:
    return {
        "httpGet": {"path": path, "port": port},
        "periodSeconds": period,
        "timeoutSeconds": 5,
        "failureThreshold": failures,
    }


def liveness_probe(path: str, port: int) -> Json:
    """Return a probe that fails after a minute with no response, which high load alone does not cause.

    A frozen process cannot drain, so it is not given the pod's grace period.
    """
    timeouts = {"timeoutSeconds": 10, "terminationGracePeriodSeconds": _SHUTDOWN_SECONDS}
    return probe(path, port, period=10, failures=6) | timeouts


def stage_container(**fields: object) -> Json:
    """Return a layer that sets these fields of the stage container."""
    return {"spec": {"containers": [{"name": "stage", **fields}]}}


def container(pod: Json, name: str) -> Json:
    """Return the pod's container of this name, which must exist."""
    containers: list[Json] = pod["spec"]["containers"]
    return next(found for found in containers if found["name"] == name)


def stage_probes(port: int, startup_seconds: int, liveness_path: str) -> Json:
    """Return a layer with the startup, readiness and liveness probes of the stage container."""
    tries = math.ceil(startup_seconds / _STARTUP_PERIOD_SECONDS) + 1
    return stage_container(
        startupProbe=probe("/health", port, _STARTUP_PERIOD_SECONDS, tries),
        readinessProbe=probe("/health", port, period=5, failures=3),
        livenessProbe=liveness_probe(liveness_path, port),
    )


def headless_service(revision: Revision, name: str, ports: dict[str, int]) -> Json:
    """Return a Service for the revision's stage pods. It lists a pod only under the ports that it has."""
    labels = revision.labels("stage")
    service_ports = [{"name": port, "port": number, "targetPort": port} for port, number in ports.items()]
    body = child_object(revision, "v1", "Service", name, labels)
    return body | {"spec": {"clusterIP": "None", "selector": labels, "ports": service_ports}}


def merge_layers(layers: Iterable[Json]) -> Json:
    """Merge partial objects in order, as pod templates are merged. A later layer overrides an earlier one."""
    merged: Json = {}
    for layer in layers:
        merged = pod_templates.merge(merged, layer)
    return merged
