"""What every object has, and what stage pods and gateway pods have in common."""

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
# For the engines to shut down after a drain.
_SHUTDOWN_SECONDS = 15
_STARTUP_PERIOD_SECONDS = 2


def child_object(
    revision: Revision, api_version: str, kind: str, name: str, labels: dict[str, str] | None = None
) -> Json:
    """An object that the pipeline owns."""
    parent = revision.pipeline.metadata
    metadata = {"name": name, "namespace": parent.namespace, "labels": labels or names.labels(parent.name)}
    owner = owned_by("OmniPipeline", parent.name, parent.uid)
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata | owner}


def owned_by(kind: str, name: str, uid: str) -> Json:
    """Nothing, for an owner that exists only in a file."""
    owner = {"apiVersion": API_VERSION, "kind": kind, "name": name, "uid": uid}
    return {"ownerReferences": [owner | {"controller": True, "blockOwnerDeletion": True}]} if uid else {}


def owned_by_stage(body: Json, stage: Json) -> Json:
    """A pod or a claim, as a child of its OmniStage."""
    owner = owned_by("OmniStage", stage["metadata"]["name"], stage["metadata"]["uid"])
    return body | {"metadata": body["metadata"] | owner}


def base_pod(revision: Revision, name: str, image: str, command: list[str], arguments: list[str]) -> Json:
    """A pod that meets the `restricted` Pod Security Standard, with the revision's files mounted."""
    changed = revision.pipeline.spec.timeouts.model_dump_json(by_alias=True, exclude_defaults=True)
    timeouts = [] if changed == "{}" else [f"--timeouts={changed}"]
    main = {
        "name": name,
        "image": image,
        "command": command,
        "args": [f"--config={wiring.CONFIG_DIR}", f"--revision={revision.id}", *arguments, *timeouts],
        # The user has no home or name in most images.
        "env": [*env_vars({"HOME": "/tmp", "USER": "omnistage"}), *_tracing(revision)],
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


def _tracing(revision: Revision) -> list[Json]:
    tracing, pipeline = revision.pipeline.spec.tracing, revision.pipeline.metadata
    if not tracing:
        return []
    about = f"omnistage.pipeline={pipeline.name},k8s.namespace.name={pipeline.namespace}"
    values = tracing.variables() | {"OTEL_RESOURCE_ATTRIBUTES": f"{about},k8s.pod.name=$(POD_NAME)"}
    return [field_env_var("POD_NAME", "metadata.name"), *env_vars(values)]


def grace_period(drain_seconds: int) -> Json:
    return {"spec": {"terminationGracePeriodSeconds": drain_seconds + _SHUTDOWN_SECONDS}}


def config_volume(revision: Revision, *more: Json) -> Json:
    sources = [
        {"configMap": {"name": revision.name(revision.id)}},
        {"secret": {"name": revision.token_secret}},
    ]
    return {"name": "config", "projected": {"sources": [*sources, *more]}}


def env_vars(values: dict[str, str]) -> list[Json]:
    return [{"name": name, "value": value} for name, value in values.items()]


def field_env_var(variable: str, path: str) -> Json:
    return {"name": variable, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def probe(path: str, port: int, period: int, failures: int) -> Json:
    return {
        "httpGet": {"path": path, "port": port},
        "periodSeconds": period,
        "timeoutSeconds": 5,
        "failureThreshold": failures,
    }


def liveness_probe(path: str, port: int) -> Json:
    """Fails after a minute with no answer, which load alone does not cause.

    A frozen process cannot drain, so it is not given the pod's grace period.
    """
    patience = {"timeoutSeconds": 10, "terminationGracePeriodSeconds": _SHUTDOWN_SECONDS}
    return probe(path, port, period=10, failures=6) | patience


def stage_container(**fields: object) -> Json:
    return {"spec": {"containers": [{"name": "stage", **fields}]}}


def container(pod: Json, name: str) -> Json:
    found: Json = next(each for each in pod["spec"]["containers"] if each["name"] == name)
    return found


def stage_probes(port: int, startup_seconds: int, liveness: str) -> Json:
    tries = math.ceil(startup_seconds / _STARTUP_PERIOD_SECONDS) + 1
    return stage_container(
        startupProbe=probe("/health", port, _STARTUP_PERIOD_SECONDS, tries),
        readinessProbe=probe("/health", port, period=5, failures=3),
        livenessProbe=liveness_probe(liveness, port),
    )


def headless_service(revision: Revision, name: str, ports: dict[str, int]) -> Json:
    """For the revision's stage pods. A pod is listed under a named port only if it has that port."""
    labels = revision.labels("stage")
    listed = [{"name": each, "port": number, "targetPort": each} for each, number in ports.items()]
    body = child_object(revision, "v1", "Service", name, labels)
    return body | {"spec": {"clusterIP": "None", "selector": labels, "ports": listed}}


def merge_layers(layers: Iterable[Json]) -> Json:
    merged: Json = {}
    for layer in layers:
        merged = pod_templates.merge(merged, layer)
    return merged
