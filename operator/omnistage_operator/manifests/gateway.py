"""Builds the gateway's objects: one Service, a Deployment for each revision, and their RBAC objects."""

from collections.abc import Iterator

from omnistage_api import Json, wiring
from omnistage_api.contract import gateway_memory, load
from omnistage_api.contract.gateway_settings import GatewaySettings
from omnistage_api.v1alpha1.pipeline import Gateway, PipelineSpec
from omnistage_operator import names
from omnistage_operator.capacity import admission, amounts
from omnistage_operator.manifests import api_keys
from omnistage_operator.podspec import common, estimates, resources
from omnistage_operator.revisions import Revision

_RBAC = "rbac.authorization.k8s.io"
# A stopping pod keeps accepting connections until every node has removed it from the Service.
_PRE_STOP_SECONDS = 3


def url(revision: Revision) -> str:
    """Return the base URL of the pipeline's API inside the cluster."""
    return f"http://{revision.name()}.{revision.pipeline.metadata.namespace}.svc:{wiring.GATEWAY_PORT}/v1"


def service(revision: Revision) -> Json:
    """Return the pipeline's Service, which selects the gateway pods of every revision."""
    options = revision.pipeline.spec.gateway.service
    body = common.child_object(revision, "v1", "Service", revision.name())
    spec = {
        "type": options.type,
        "selector": body["metadata"]["labels"] | {names.COMPONENT: "gateway"},
        "ports": [{"name": "http", "port": wiring.GATEWAY_PORT, "targetPort": "http"}],
    }
    return common.merge_layers([body, {"metadata": {"annotations": options.annotations}, "spec": spec}])


def cluster_role() -> Json:
    """Return the gateway's ClusterRole, for a cluster without the chart. `helm install` can adopt it."""
    release = {f"meta.helm.sh/release-{key}": "omnistage" for key in ("name", "namespace")}
    helm_metadata = {"labels": {"app.kubernetes.io/managed-by": "Helm"}, "annotations": release}
    return {
        "apiVersion": f"{_RBAC}/v1",
        "kind": "ClusterRole",
        "metadata": {"name": names.GATEWAY_ROLE} | helm_metadata,
        "rules": [
            {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": ["list", "watch"]}
        ],
    }


def service_account_objects(revision: Revision) -> list[Json]:
    """Return the gateway's ServiceAccount, and a RoleBinding that lets it only watch EndpointSlices."""
    name = revision.name("gateway")
    subject = {"kind": "ServiceAccount", "name": name, "namespace": revision.pipeline.metadata.namespace}
    role = {"apiGroup": _RBAC, "kind": "ClusterRole", "name": names.GATEWAY_ROLE}
    account = common.child_object(revision, "v1", "ServiceAccount", name)
    binding = common.child_object(revision, f"{_RBAC}/v1", "RoleBinding", name)
    return [account, binding | {"roleRef": role, "subjects": [subject]}]


def deployment(revision: Revision) -> Json:
    """Return the Deployment of the revision's gateway."""
    name = revision.name("gateway", revision.id)
    labels = revision.labels("gateway")
    spec = {
        "replicas": revision.pipeline.spec.gateway.replicas,
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0}},
        "revisionHistoryLimit": 0,
        "selector": {"matchLabels": labels},
        "template": pod_template(revision).pod,
    }
    return common.child_object(revision, "apps/v1", "Deployment", name, labels) | {"spec": spec}


def pod_template(revision: Revision) -> resources.SizedPod:
    """Return the template of the revision's gateway pods."""
    needs = estimates.for_gateway(revision)
    sized = resources.fill_in(_pod(revision), "gateway", needs, revision.settings.admission)
    if not revision.has_bounded_gateway:
        return sized
    container = {"name": "gateway", "env": _memory_limit_variables(sized.pod)}
    return sized._replace(pod=common.merge_layers([sized.pod, {"spec": {"containers": [container]}}]))


def _memory_limit_variables(pod: Json) -> list[Json]:
    """Return the variable that tells the gateway the memory limit of its container, or else of its pod."""
    name = gateway_memory.LIMIT_VARIABLE
    _, container_limits = admission.requests_and_limits(common.container(pod, "gateway"))
    if "memory" in container_limits:
        # The kubelet fills this in, so it also follows a limit that a webhook or an autoscaler changes.
        return [{"name": name, "valueFrom": {"resourceFieldRef": {"resource": "limits.memory"}}}]
    _, pod_limits = admission.requests_and_limits(pod["spec"])
    if not pod_limits.get("memory"):
        return []
    return common.env_vars({name: str(pod_limits["memory"] // amounts.UNIT)})


def _pod(revision: Revision) -> Json:
    labels = revision.labels("gateway")
    spec = revision.pipeline.spec
    image = revision.settings.images.omnistage
    arguments = [*_discovery_flags(revision), *_flags(spec)]
    same_node = {"labelSelector": {"matchLabels": labels}, "topologyKey": "kubernetes.io/hostname"}
    anti_affinity = {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": same_node}]
    }
    gateway_spec = {
        "containers": [_container(spec)],
        "serviceAccountName": revision.name("gateway"),
        "affinity": {"podAntiAffinity": anti_affinity},
    }
    pod = common.merge_layers(
        [
            common.base_pod(revision, "gateway", image, ["omnistage", "gateway"], arguments),
            common.grace_period(_PRE_STOP_SECONDS + spec.timeouts.drain_seconds),
            {"spec": gateway_spec},
            spec.gateway.pod_template,
            {"metadata": {"labels": labels}},
        ]
    )
    # The keys are added last, so that a pod template cannot remove them.
    return api_keys.mounted(pod, spec.gateway.api_key_secret)


def _container(spec: PipelineSpec) -> Json:
    ports = {"http": wiring.GATEWAY_PORT, "metrics": wiring.GATEWAY_METRICS_PORT}
    return {
        "name": "gateway",
        "ports": [{"name": name, "containerPort": number} for name, number in ports.items()],
        "env": common.env_vars(GatewaySettings.from_spec(spec).to_environment()),
        "resources": spec.gateway.resources.model_dump(exclude_defaults=True),
        "readinessProbe": common.probe("/ready", wiring.GATEWAY_PORT, period=2, failures=10),
        # This path needs no API key, and is served by the same event loop as the API.
        "livenessProbe": common.liveness_probe(load.PATH, wiring.GATEWAY_METRICS_PORT),
        "lifecycle": {"preStop": {"exec": {"command": ["sleep", str(_PRE_STOP_SECONDS)]}}},
    }


def _discovery_flags(revision: Revision) -> list[str]:
    """Return the flags that name the revision's Service, and select the stage pods of every revision."""
    stage_labels = names.labels(revision.pipeline.metadata.name) | {names.COMPONENT: "stage"}
    return [f"--service={revision.name(revision.id)}", f"--peers={names.selector(stage_labels)}"]


def _flags(spec: PipelineSpec) -> Iterator[str]:
    """Yield a flag only for a value that is not the default.

    A running revision may have the image of an earlier release, which lacks the flag.
    """
    options = spec.gateway
    if options.playground:
        yield "--playground"
    for host in options.media_hosts:
        yield f"--media-host={host}"
    if options.max_requests != Gateway().max_requests:
        yield f"--max-requests={options.max_requests}"
    policies = (spec.autoscaling, *(stage.autoscaling for stage in spec.stages))
    if any(policy and not policy.min_replicas for policy in policies):
        yield f"--wake-seconds={options.wake_seconds}"
