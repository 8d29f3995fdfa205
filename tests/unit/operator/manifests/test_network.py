"""What the NetworkPolicies mean. No sandbox enforces them, so they are read here as Kubernetes defines."""

import copy
import ipaddress
from typing import NamedTuple

import pytest

from omnistage_api.contract import cell_member
from omnistage_operator import names
from omnistage_operator.settings import OPERATOR_LABELS, Settings
from tests.support.objects import gpus, pipeline
from tests.support.operator.simulated_cluster import Simulation


class Peer(NamedTuple):
    namespace: str | None
    labels: dict
    address: str = "10.0.0.1"


def in_namespace(name):
    return {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}}


PEERS = {
    "sibling": Peer("default", names.labels("demo") | {names.REVISION: "earlier"}),
    "neighbour": Peer("default", names.labels("other")),
    "namesake": Peer("elsewhere", names.labels("demo") | OPERATOR_LABELS),
    "operator": Peer("omnistage", OPERATOR_LABELS),
    "scraper": Peer("monitoring", {}),
    "client": Peer("apps", {}),
    "outsider": Peer(None, {}, "192.0.2.7"),
}
EVERYONE = set(PEERS)
INSTALLED = {"operator": {"namespace": "omnistage"}}
STRICT = INSTALLED | {"networkPolicies": {"scrapers": [in_namespace("monitoring")]}}


def selects(selector, labels):
    rules = selector.get("matchExpressions", ())
    assert all(rule["operator"] == "Exists" for rule in rules)
    exact = selector.get("matchLabels", {}).items() <= labels.items()
    return exact and all(rule["key"] in labels for rule in rules)


def covers(entry, peer):
    if "ipBlock" in entry:
        return ipaddress.ip_address(peer.address) in ipaddress.ip_network(entry["ipBlock"]["cidr"])
    spaces = entry.get("namespaceSelector", in_namespace("default")["namespaceSelector"])
    return (
        peer.namespace is not None
        and selects(spaces, {"kubernetes.io/metadata.name": peer.namespace})
        and selects(entry.get("podSelector", {}), peer.labels)
    )


def policy(name, selector, types=("Ingress",), ingress=()):
    spec = {"podSelector": selector, "policyTypes": list(types), "ingress": list(ingress)}
    metadata = {"name": name, "namespace": "default"}
    return {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": spec}


DENY = policy("deny", {})


class Network:
    """A pipeline that the operator has brought up, in a namespace that has these policies of its own."""

    def __init__(self, manifest, values=None, others=()):
        self.simulation = Simulation(manifest, gpus("a", "H100", 8))
        self.simulation.settings = Settings.model_validate(values or {})
        for body in others:
            self.simulation.server.put(copy.deepcopy(body))
        self.simulation.settle()

    def admitted(self, component, port, protocol="TCP"):
        pods = [body["spec"].get("template", body) for body in self._of("Pod", "Deployment")]
        labels = next(pod for pod in pods if pod["metadata"]["labels"][names.COMPONENT] == component)
        specs = [
            body["spec"] for body in self._of("NetworkPolicy") if "Ingress" in body["spec"]["policyTypes"]
        ]
        isolating = [spec for spec in specs if selects(spec["podSelector"], labels["metadata"]["labels"])]
        rules = [rule for spec in isolating for rule in spec["ingress"]] if isolating else [{}]
        wanted = {"port": port, "protocol": protocol}
        return {
            name
            for name, peer in PEERS.items()
            for rule in rules
            if not rule.get("ports") or wanted in rule["ports"]
            if not rule.get("from") or any(covers(entry, peer) for entry in rule["from"])
        }

    def _of(self, *kinds):
        return [body for body in self.simulation.children if body["kind"] in kinds]


def test_by_default_only_the_stages_own_ports_are_closed():
    network = Network(pipeline())
    for port in (8000, 9100, 15008):
        assert network.admitted("gateway", port) == EVERYONE
    assert network.admitted("stage", 9100) == network.admitted("stage", 9101) == EVERYONE
    assert network.admitted("stage", 9000) == network.admitted("stage", 43210) == {"sibling"}


def test_clients_and_scrapers_can_be_named_and_the_operator_is_still_admitted():
    clients = [in_namespace("apps"), {"ipBlock": {"cidr": "192.0.2.0/24"}}]
    network = Network(pipeline(gateway={"allowFrom": clients}), STRICT)
    assert network.admitted("gateway", 8000) == {"client", "outsider"}
    assert network.admitted("gateway", 9100) == {"operator", "scraper"}
    assert network.admitted("stage", 9101) == {"operator", "scraper", "sibling"}


def test_naming_only_clients_or_only_scrapers_leaves_the_other_port_open():
    assert Network(pipeline(), STRICT).admitted("gateway", 8000) == EVERYONE
    network = Network(pipeline(gateway={"allowFrom": [{"podSelector": {}}]}))
    assert network.admitted("gateway", 8000) == {"sibling", "neighbour"}
    assert network.admitted("gateway", 9100) == EVERYONE


@pytest.mark.parametrize("port", [8091, 9000, 10000, 26000])
def test_a_cell_s_own_ports_are_closed_to_others(port):
    network = Network(pipeline() | {"spec": {"model": "m", "pipeline": "qwen3_tts"}})
    assert network.admitted("stage", port) == {"sibling"}
    assert network.admitted("stage", cell_member.STATUS_PORT) == EVERYONE


def test_the_metrics_of_an_earlier_revision_with_more_stages_can_still_be_read():
    network = Network(pipeline(count=1), STRICT)
    assert network.admitted("stage", 9102) == {"operator", "scraper", "sibling"}
    assert network.admitted("stage", 9002) == network.admitted("stage", 9116) == {"sibling"}


def test_a_port_that_a_template_declares_is_open():
    def sidecar(port, **more):
        return {"spec": {"containers": [{"name": "extra", "ports": [{"containerPort": port} | more]}]}}

    gateway = {"allowFrom": [in_namespace("apps")], "podTemplate": sidecar(8443)}
    stages = [{"name": "voice", "podTemplate": sidecar(8125, protocol="UDP")}]
    network = Network(pipeline(gateway=gateway, stages=stages), STRICT | {"stagePodTemplate": sidecar(9400)})
    assert network.admitted("gateway", 8443) == {"client"}
    readers = {"operator", "scraper", "sibling"}
    assert network.admitted("stage", 9400) == network.admitted("stage", 8125, "UDP") == readers
    assert network.admitted("stage", 8125) == {"sibling"}


def test_policies_can_be_turned_off():
    assert Network(pipeline(), {"networkPolicies": {"enabled": False}}).admitted("stage", 9000) == EVERYONE


@pytest.mark.parametrize(
    "selector",
    [
        {},
        {"matchLabels": names.MANAGED},
        {"matchExpressions": [{"key": names.PIPELINE, "operator": "Exists"}]},
    ],
)
def test_where_ingress_is_denied_only_the_operator_and_the_pipeline_s_own_pods_are_admitted(selector):
    network = Network(pipeline(), INSTALLED, [policy("deny", selector)])
    assert network.admitted("gateway", 8000) == network.admitted("gateway", 15008) == set()
    assert network.admitted("gateway", 9100) == {"operator"}
    assert network.admitted("stage", 9100) == {"operator", "sibling"}
    assert network.admitted("stage", 9000) == {"sibling"}


def test_where_ingress_is_denied_those_who_are_named_are_admitted_and_no_one_else():
    named = Network(pipeline(gateway={"allowFrom": [in_namespace("apps")]}), INSTALLED, [DENY])
    assert (named.admitted("gateway", 8000), named.admitted("gateway", 9100)) == ({"client"}, {"operator"})
    scraped = Network(pipeline(), STRICT, [DENY])
    assert scraped.admitted("gateway", 8000) == set()
    assert scraped.admitted("gateway", 9100) == {"operator", "scraper"}


def test_the_namespace_s_own_policies_still_admit_whom_they_name():
    own = policy("apps", {}, ingress=[{"from": [in_namespace("apps")]}])
    assert Network(pipeline(), INSTALLED, [DENY, own]).admitted("gateway", 8000) == {"client"}


@pytest.mark.parametrize(
    "other", [policy("db", {"matchLabels": {"app": "db"}}), policy("out", {}, ["Egress"])]
)
def test_a_policy_for_other_pods_or_for_egress_closes_nothing(other):
    network = Network(pipeline(), INSTALLED, [other])
    assert network.admitted("gateway", 8000) == network.admitted("stage", 9100) == EVERYONE


def test_a_policy_that_selects_a_template_s_label_counts():
    manifest = pipeline(gateway={"podTemplate": {"metadata": {"labels": {"tier": "api"}}}})
    network = Network(manifest, STRICT, [policy("api", {"matchLabels": {"tier": "api"}})])
    assert network.admitted("gateway", 8000) == set()


def test_a_default_deny_closes_the_gateway_before_the_operator_sees_it_and_opens_it_when_removed():
    network = Network(pipeline(), INSTALLED)
    deny = network.simulation.server.put(copy.deepcopy(DENY))
    assert network.admitted("gateway", 8000) == set()
    network.simulation.settle()
    assert network.admitted("stage", 9100) == {"operator", "sibling"}
    network.simulation.delete(deny)
    network.simulation.settle()
    assert network.admitted("gateway", 8000) == network.admitted("stage", 9100) == EVERYONE


def test_the_status_says_when_no_client_is_admitted():
    def warned(manifest, *others):
        return any(
            "admits no client" in warning
            for warning in Network(manifest, None, others).simulation.status.warnings
        )

    assert warned(pipeline(), DENY)
    assert not warned(pipeline())
    assert not warned(pipeline(gateway={"allowFrom": [in_namespace("apps")]}), DENY)
    assert not warned(pipeline(), DENY, policy("apps", {}, ingress=[{"from": [in_namespace("apps")]}]))
