"""A pipeline's front: one Service, and behind it a gateway Deployment for each revision."""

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
# A stopping pod goes on taking connections until every node has removed it from the Service.
_LINGER_SECONDS = 3


def url(revision: Revision) -> str:
    return f"http://{revision.name()}.{revision.pipeline.metadata.namespace}.svc:{wiring.GATEWAY_PORT}/v1"


def service(revision: Revision) -> Json:
    options = revision.pipeline.spec.gateway.service
    body = common.child_object(revision, "v1", "Service", revision.name())
    spec = {
        "type": options.type,
        "selector": body["metadata"]["labels"] | {names.COMPONENT: "gateway"},
        "ports": [{"name": "http", "port": wiring.GATEWAY_PORT, "targetPort": "http"}],
    }
    return common.merge_layers([body, {"metadata": {"annotations": options.annotations}, "spec": spec}])


def cluster_role() -> Json:
    """The chart's own, for a cluster that has no chart. It is marked so that `helm install` may adopt it."""
    owner = {f"meta.helm.sh/release-{key}": "omnistage" for key in ("name", "namespace")}
    marks = {"labels": {"app.kubernetes.io/managed-by": "Helm"}, "annotations": owner}
    return {
        "apiVersion": f"{_RBAC}/v1",
        "kind": "ClusterRole",
        "metadata": {"name": names.GATEWAY_ROLE} | marks,
        "rules": [
            {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": ["list", "watch"]}
        ],
    }


def service_account_objects(revision: Revision) -> list[Json]:
    """The right to watch EndpointSlices in the pipeline's namespace, and no other."""
    name = revision.name("gateway")
    subject = {"kind": "ServiceAccount", "name": name, "namespace": revision.pipeline.metadata.namespace}
    role = {"apiGroup": _RBAC, "kind": "ClusterRole", "name": names.GATEWAY_ROLE}
    return [
        common.child_object(revision, "v1", "ServiceAccount", name),
        common.child_object(revision, f"{_RBAC}/v1", "RoleBinding", name)
        | {"roleRef": role, "subjects": [subject]},
    ]


def deployment(revision: Revision) -> Json:
    labels = revision.labels("gateway")
    spec = {
        "replicas": revision.pipeline.spec.gateway.replicas,
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0}},
        "revisionHistoryLimit": 0,
        "selector": {"matchLabels": labels},
        "template": pod_template(revision).pod,
    }
    body = common.child_object(
        revision, "apps/v1", "Deployment", revision.name("gateway", revision.id), labels
    )
    return body | {"spec": spec}


def pod_template(revision: Revision) -> resources.SizedPod:
    """Return the template of the revision's gateway pods."""
    needs = estimates.for_gateway(revision)
    fitted = resources.fill_in(_pod(revision), "gateway", needs, revision.settings.admission)
    if not revision.has_bounded_gateway:
        return fitted
    container = {"name": "gateway", "env": _memory_limit_variables(fitted.pod)}
    return fitted._replace(pod=common.merge_layers([fitted.pod, {"spec": {"containers": [container]}}]))


def _memory_limit_variables(pod: Json) -> list[Json]:
    """Return what tells the gateway its memory limit, which is its container's or else its pod's."""
    name = gateway_memory.LIMIT_VARIABLE
    if "memory" in admission.requests_and_limits(common.container(pod, "gateway"))[1]:
        # The kubelet fills this in, so it also follows a limit that a webhook or an autoscaler changes.
        return [{"name": name, "valueFrom": {"resourceFieldRef": {"resource": "limits.memory"}}}]
    pod_limit = admission.requests_and_limits(pod["spec"])[1].get("memory")
    return common.env_vars({name: str(pod_limit // amounts.UNIT)} if pod_limit else {})


def _pod(revision: Revision) -> Json:
    labels = revision.labels("gateway")
    spec, image = revision.pipeline.spec, revision.settings.images.omnistage
    arguments = [*_discovery_flags(revision), *_flags(spec)]
    apart = {"labelSelector": {"matchLabels": labels}, "topologyKey": "kubernetes.io/hostname"}
    preferred = {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": apart}]
    }
    own = {
        "containers": [_container(spec)],
        "serviceAccountName": revision.name("gateway"),
        "affinity": {"podAntiAffinity": preferred},
    }
    pod = common.merge_layers(
        [
            common.base_pod(revision, "gateway", image, ["omnistage", "gateway"], arguments),
            common.grace_period(_LINGER_SECONDS + spec.timeouts.drain_seconds),
            {"spec": own},
            spec.gateway.pod_template,
            {"metadata": {"labels": labels}},
        ]
    )
    # Last, so that a pod template cannot take the keys away.
    return api_keys.mounted(pod, spec.gateway.api_key_secret)


def _container(spec: PipelineSpec) -> Json:
    ports = {"http": wiring.GATEWAY_PORT, "metrics": wiring.GATEWAY_METRICS_PORT}
    return {
        "name": "gateway",
        "ports": [{"name": name, "containerPort": number} for name, number in ports.items()],
        "env": common.env_vars(GatewaySettings.from_spec(spec).to_environment()),
        "resources": spec.gateway.resources.model_dump(exclude_defaults=True),
        "readinessProbe": common.probe("/ready", wiring.GATEWAY_PORT, period=2, failures=10),
        # It needs no key, and is served by the same event loop as the API.
        "livenessProbe": common.liveness_probe(load.PATH, wiring.GATEWAY_METRICS_PORT),
        "lifecycle": {"preStop": {"exec": {"command": ["sleep", str(_LINGER_SECONDS)]}}},
    }


def _discovery_flags(revision: Revision) -> list[str]:
    """Return the flags that name the revision's Service, and select the stage pods of every revision."""
    stage_labels = names.labels(revision.pipeline.metadata.name) | {names.COMPONENT: "stage"}
    return [f"--service={revision.name(revision.id)}", f"--peers={names.selector(stage_labels)}"]


def _flags(spec: PipelineSpec) -> Iterator[str]:
    """None for a default, since a running revision may have the image of a release that lacks the flag."""
    options = spec.gateway
    if options.playground:
        yield "--playground"
    for host in options.media_hosts:
        yield f"--media-host={host}"
    if options.max_requests != Gateway().max_requests:
        yield f"--max-requests={options.max_requests}"
    scaled = (spec.autoscaling, *(stage.autoscaling for stage in spec.stages))
    if any(each and not each.min_replicas for each in scaled):
        yield f"--wake-seconds={options.wake_seconds}"
