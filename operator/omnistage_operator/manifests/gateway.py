"""A pipeline's front: one Service, and behind it a gateway Deployment for each revision."""

from omnistage_api import Json, wiring
from omnistage_api.pipeline import Resources
from omnistage_operator import names, runtimes
from omnistage_operator.manifests import common
from omnistage_operator.revisions import Revision

_RBAC = "rbac.authorization.k8s.io"
_DEFAULT_RESOURCES = Resources(requests={"cpu": "100m", "memory": "128Mi"})
# A stopping pod goes on taking connections until every node has removed it from the Service.
_LINGER = {"exec": {"command": ["sleep", "3"]}}


def url(revision: Revision) -> str:
    return f"http://{revision.name()}.{revision.pipeline.metadata.namespace}.svc:{wiring.GATEWAY_PORT}/v1"


def service(revision: Revision) -> Json:
    options = revision.pipeline.spec.gateway.service
    body = common.child(revision, "v1", "Service", revision.name())
    spec = {
        "type": options.type,
        "selector": body["metadata"]["labels"] | {names.COMPONENT: "gateway"},
        "ports": [{"name": "http", "port": wiring.GATEWAY_PORT, "targetPort": "http"}],
    }
    return common.layered([body, {"metadata": {"annotations": options.annotations}, "spec": spec}])


def account(revision: Revision) -> list[Json]:
    """The right to watch EndpointSlices in the pipeline's namespace, and no other."""
    name = revision.name("gateway")
    subject = {"kind": "ServiceAccount", "name": name, "namespace": revision.pipeline.metadata.namespace}
    role = {"apiGroup": _RBAC, "kind": "ClusterRole", "name": names.GATEWAY_ROLE}
    return [
        common.child(revision, "v1", "ServiceAccount", name),
        common.child(revision, f"{_RBAC}/v1", "RoleBinding", name) | {"roleRef": role, "subjects": [subject]},
    ]


def deployment(revision: Revision) -> Json:
    options, labels = revision.pipeline.spec.gateway, revision.labels("gateway")
    resources = _DEFAULT_RESOURCES if options.resources == Resources() else options.resources
    container = {
        "name": "gateway",
        "ports": [{"name": "http", "containerPort": wiring.GATEWAY_PORT}],
        "resources": resources.model_dump(exclude_defaults=True),
        "readinessProbe": common.probe("/ready", wiring.GATEWAY_PORT, period=2, failures=10),
        "livenessProbe": common.probe("/v1/models", wiring.GATEWAY_PORT, period=10, failures=12),
        "lifecycle": {"preStop": _LINGER},
    }
    arguments = runtimes.of(revision.pipeline.spec).gateway_arguments(revision)
    template = common.layered(
        [
            common.pod(
                revision, "gateway", revision.settings.images.omnistage, ["omnistage", "gateway"], arguments
            ),
            {"spec": {"containers": [container], "serviceAccountName": revision.name("gateway")}},
            options.pod_template,
            {"metadata": {"labels": labels}},
        ]
    )
    body = common.child(revision, "apps/v1", "Deployment", revision.name("gateway", revision.id), labels)
    spec = {"replicas": options.replicas, "selector": {"matchLabels": labels}, "template": template}
    return body | {"spec": spec | {"revisionHistoryLimit": 0}}
