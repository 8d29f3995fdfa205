"""Builds the NetworkPolicies that say who may connect to a pipeline's pods. Egress is not limited.

NetworkPolicies are additive, so a rule that admitted everyone would undo a namespace's default deny. Such a
rule is written only for pods that no other policy isolates, which were open to everyone already.

The policies cover every revision, because a gateway asks the pods of older revisions about their videos.
"""

from collections.abc import Iterable, Mapping

from omnistage_api import Json, wiring
from omnistage_api.v1alpha1.topology import MAX_STAGES
from omnistage_operator import kube, names, revisions
from omnistage_operator.capacity import constraints
from omnistage_operator.observed import ObservedState
from omnistage_operator.podspec import common
from omnistage_operator.revisions import Revision
from omnistage_operator.settings import OPERATOR_LABELS, Settings


def policies(revision: Revision, observed: ObservedState | None = None) -> list[Json]:
    """Return the pipeline's NetworkPolicies. Without `observed`, assume that the namespace denies all."""
    settings = revision.settings.network_policies
    if not settings.enabled:
        return []
    stages_isolated = _is_isolated(revision, "stage", observed)
    stage_policy = _policy(revision, "stage", _stage_rules(revision, stages_isolated))
    gateway_isolated = _is_isolated(revision, "gateway", observed)
    names_peers = revision.pipeline.spec.gateway.allow_from or settings.scrapers
    if not gateway_isolated and not names_peers:
        # With no policy on the gateway, a default deny that is added later takes effect at once.
        return [stage_policy]
    return [_policy(revision, "gateway", _gateway_rules(revision, gateway_isolated)), stage_policy]


def warnings(revision: Revision, observed: ObservedState) -> list[str]:
    """Return a warning if no policy, Omnistage's or the namespace's, admits any client to the gateway."""
    if revision.pipeline.spec.gateway.allow_from:
        return []
    isolating = _isolating_policies(revision, "gateway", observed)
    if not isolating or any(policy["spec"].get("ingress") for policy in isolating):
        return []
    name = kube.name_of(isolating[0])
    return [f"The NetworkPolicy {name} admits no client to the gateway. Name them in spec.gateway.allowFrom."]


def _is_isolated(revision: Revision, component: str, observed: ObservedState | None) -> bool:
    return observed is None or bool(_isolating_policies(revision, component, observed))


def _isolating_policies(revision: Revision, component: str, observed: ObservedState) -> list[Json]:
    """Return the namespace's other policies that limit the ingress of any of the component's pods."""
    pods = (pod for pod in observed.of_kind("Pod") if kube.label(pod, names.COMPONENT) == component)
    label_sets = [revision.labels(component), *(pod["metadata"]["labels"] for pod in pods)]
    return [
        policy
        for policy in observed.other_policies
        if "Ingress" in policy["spec"]["policyTypes"]
        and any(_selects(policy["spec"].get("podSelector", {}), labels) for labels in label_sets)
    ]


def _selects(selector: Json, labels: Mapping[str, str]) -> bool:
    if not selector.get("matchLabels", {}).items() <= labels.items():
        return False
    expressions = selector.get("matchExpressions", ())
    return all(constraints.matches(expression, labels.get(expression["key"])) for expression in expressions)


def _policy(revision: Revision, component: str, rules: list[Json]) -> Json:
    body = common.child_object(revision, "networking.k8s.io/v1", "NetworkPolicy", revision.name(component))
    pods = {"matchLabels": body["metadata"]["labels"] | {names.COMPONENT: component}}
    return body | {"spec": {"podSelector": pods, "policyTypes": ["Ingress"], "ingress": rules}}


def _gateway_rules(revision: Revision, isolated: bool) -> list[Json]:
    options = revision.pipeline.spec.gateway
    client_ports = [_port(wiring.GATEWAY_PORT), *_template_ports([options.pod_template])]
    return [
        *_admit(options.allow_from, client_ports, isolated),
        *_admit_scrapers(revision.settings, [_port(wiring.GATEWAY_METRICS_PORT)], isolated),
    ]


def _stage_rules(revision: Revision, isolated: bool) -> list[Json]:
    spec = revision.pipeline.spec
    # The pipeline's own pods may use any port, because cells and transfer libraries choose ports freely.
    own_pods = {"from": [{"podSelector": {"matchLabels": names.labels(revision.pipeline.metadata.name)}}]}
    # Every possible stage's port is listed, because another revision may have other stages, and not every
    # network plugin supports port ranges. A cell uses the port of stage 0.
    metrics_ports = [_port(wiring.http_port(stage_id)) for stage_id in range(MAX_STAGES)]
    templates = [
        revision.settings.stage_pod_template,
        spec.pod_template,
        *(stage.pod_template for stage in spec.stages),
        *(entry.pod_template for entry in revisions.written_accelerators(spec)),
    ]
    scraped_ports = [*metrics_ports, *_template_ports(templates)]
    return [own_pods, *_admit_scrapers(revision.settings, scraped_ports, isolated)]


def _admit_scrapers(settings: Settings, ports: list[Json], isolated: bool) -> list[Json]:
    """Return the rule for those who read metrics and load. An operator that is run by hand has no pod."""
    scrapers = list(settings.network_policies.scrapers)
    if settings.operator.namespace and (scrapers or isolated):
        namespace = {"matchLabels": {"kubernetes.io/metadata.name": settings.operator.namespace}}
        scrapers.append({"namespaceSelector": namespace, "podSelector": {"matchLabels": OPERATOR_LABELS}})
    return _admit(scrapers, ports, isolated)


def _admit(peers: list[Json], ports: list[Json], isolated: bool) -> list[Json]:
    """Return the rule for these ports. If no peer is named, they stay as open as the namespace has them."""
    if peers:
        return [{"ports": ports, "from": peers}]
    return [] if isolated else [{"ports": ports}]


def _template_ports(templates: Iterable[Json]) -> list[Json]:
    """Return the ports that pod templates add, such as a sidecar's."""
    ports = []
    for template in templates:
        spec = template.get("spec") or {}
        containers = [*(spec.get("initContainers") or ()), *(spec.get("containers") or ())]
        for container in containers:
            for port in container.get("ports") or ():
                ports.append(_port(port["containerPort"], port.get("protocol") or "TCP"))
    return ports


def _port(number: int, protocol: str = "TCP") -> Json:
    return {"port": number, "protocol": protocol}
