"""Who may connect to a pipeline's pods. Where those pods may connect is not limited.

NetworkPolicies add up, so a rule of ours that admitted everyone would undo a namespace's default deny. Such a
rule is written only for pods that no other policy isolates, where it merely keeps open what was open.

The policies cover every revision, because a gateway asks the pods of older ones about their videos.
"""

from collections.abc import Iterable, Mapping

from omnistage_api import Json, wiring
from omnistage_api.v1alpha1.topology import MAX_STAGES
from omnistage_operator import kube, names
from omnistage_operator.capacity import constraints
from omnistage_operator.observed import ObservedState
from omnistage_operator.podspec import common
from omnistage_operator.revisions import Revision
from omnistage_operator.settings import OPERATOR_LABELS, Settings


def policies(revision: Revision, observed: ObservedState | None = None) -> list[Json]:
    """Return the pipeline's NetworkPolicies. With nothing seen, the namespace is taken to deny by default."""
    if not revision.settings.network_policies.enabled:
        return []
    stage_rules = _to_stages(revision, _is_isolated(revision, "stage", observed))
    stage = _policy(revision, "stage", stage_rules)
    isolated = _is_isolated(revision, "gateway", observed)
    named = revision.pipeline.spec.gateway.allow_from or revision.settings.network_policies.scrapers
    if not isolated and not named:
        # With no policy on the gateway, a default deny that is added later holds from its first moment.
        return [stage]
    return [_policy(revision, "gateway", _to_gateways(revision, isolated)), stage]


def warnings(revision: Revision, observed: ObservedState) -> list[str]:
    """Say so if no policy, ours or the namespace's, admits any client to the gateway."""
    if revision.pipeline.spec.gateway.allow_from:
        return []
    isolating = _isolating(revision, "gateway", observed)
    if not isolating or any(policy["spec"].get("ingress") for policy in isolating):
        return []
    name = kube.name_of(isolating[0])
    return [f"The NetworkPolicy {name} admits no client to the gateway. Name them in spec.gateway.allowFrom."]


def _is_isolated(revision: Revision, component: str, observed: ObservedState | None) -> bool:
    return observed is None or bool(_isolating(revision, component, observed))


def _isolating(revision: Revision, component: str, observed: ObservedState) -> list[Json]:
    """Return others' policies that limit the ingress of any of the component's pods."""
    running = (pod["metadata"]["labels"] for pod in observed.of_kind("Pod"))
    label_sets = [
        revision.labels(component),
        *(each for each in running if each.get(names.COMPONENT) == component),
    ]
    return [
        policy
        for policy in observed.other_policies
        if "Ingress" in policy["spec"]["policyTypes"]
        and any(_selects(policy["spec"].get("podSelector", {}), labels) for labels in label_sets)
    ]


def _selects(selector: Json, labels: Mapping[str, str]) -> bool:
    if not selector.get("matchLabels", {}).items() <= labels.items():
        return False
    return all(
        constraints.matches(rule, labels.get(rule["key"])) for rule in selector.get("matchExpressions", ())
    )


def _policy(revision: Revision, component: str, rules: list[Json]) -> Json:
    body = common.child_object(revision, "networking.k8s.io/v1", "NetworkPolicy", revision.name(component))
    pods = {"matchLabels": body["metadata"]["labels"] | {names.COMPONENT: component}}
    return body | {"spec": {"podSelector": pods, "policyTypes": ["Ingress"], "ingress": rules}}


def _to_gateways(revision: Revision, isolated: bool) -> list[Json]:
    options = revision.pipeline.spec.gateway
    public = [_port(wiring.GATEWAY_PORT), *_declared([options.pod_template])]
    return [
        *_admit(options.allow_from, public, isolated),
        *_admit_readers(revision.settings, [_port(wiring.GATEWAY_METRICS_PORT)], isolated),
    ]


def _to_stages(revision: Revision, isolated: bool) -> list[Json]:
    spec = revision.pipeline.spec
    entries = [*spec.placement.accelerators, *(each for stage in spec.stages for each in stage.accelerators)]
    templates = [revision.settings.stage_pod_template, spec.pod_template]
    templates += [each.pod_template for each in spec.stages] + [each.pod_template for each in entries]
    # Another revision may have other stages. A cell has the port of stage 0. Not every plugin knows ranges.
    metrics = (_port(wiring.http_port(stage_id)) for stage_id in range(MAX_STAGES))
    # On any port: cells and transfer libraries choose theirs as they run.
    siblings = {"from": [{"podSelector": {"matchLabels": names.labels(revision.pipeline.metadata.name)}}]}
    return [siblings, *_admit_readers(revision.settings, [*metrics, *_declared(templates)], isolated)]


def _admit_readers(settings: Settings, ports: list[Json], isolated: bool) -> list[Json]:
    """Return the rule for those who read metrics and load. An operator that is run by hand has no pod."""
    readers = list(settings.network_policies.scrapers)
    if settings.operator.namespace and (readers or isolated):
        home = {"kubernetes.io/metadata.name": settings.operator.namespace}
        readers.append(
            {"namespaceSelector": {"matchLabels": home}, "podSelector": {"matchLabels": OPERATOR_LABELS}}
        )
    return _admit(readers, ports, isolated)


def _admit(peers: list[Json], ports: list[Json], isolated: bool) -> list[Json]:
    """Return the rule for these ports. If no peer is named, they stay as the namespace has them."""
    if peers:
        return [{"ports": ports, "from": peers}]
    return [] if isolated else [{"ports": ports}]


def _declared(templates: Iterable[Json]) -> list[Json]:
    """The ports that pod templates add, such as a sidecar's."""
    return [
        _port(port["containerPort"], port.get("protocol") or "TCP")
        for template in templates
        for kind in ("initContainers", "containers")
        for container in (template.get("spec") or {}).get(kind) or ()
        for port in container.get("ports") or ()
    ]


def _port(number: int, protocol: str = "TCP") -> Json:
    return {"port": number, "protocol": protocol}
