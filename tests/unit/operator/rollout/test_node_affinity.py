"""The node affinity of stage pods, checked against the rules by which Karpenter adds and replaces nodes.

The rules were read in kubernetes-sigs/karpenter at 226646810: `Validate` in pkg/controllers/provisioning,
`ValidateRequirement` in pkg/apis/v1, and `newPodRequirements` in pkg/scheduling. It does not run here.
"""

import re

import pytest

from omnistage_operator.capacity import constraints
from tests.support.objects import GPU, dra_slice, node, pipeline, taint
from tests.support.operator.evictions import cordon, evictable
from tests.support.operator.simulated_cluster import Simulation, settled

pytestmark = pytest.mark.processes

POOL, TYPE, ZONE = "karpenter.sh/nodepool", "node.kubernetes.io/instance-type", "topology.kubernetes.io/zone"
HOSTNAME = "kubernetes.io/hostname"
LABEL_VALUE = re.compile(r"([A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?)?")
INSTANCES = {"g4dn.xlarge": ("t4", 16384), "g6.xlarge": ("l4", 22888), "g6.2xlarge": ("l4", 22888)}
INSTANCES |= {"p5.4xlarge": ("h100", 81920), "p3.2xlarge": ("v100", 16384)}
L4 = {"platform": "cuda", "products": ["L4"]}


def labels_of(instance, zone="a"):
    card, memory = INSTANCES[instance]
    gpu = {"karpenter.k8s.aws/instance-gpu-name": card, "karpenter.k8s.aws/instance-gpu-memory": str(memory)}
    return gpu | {POOL: "gpus", TYPE: instance, ZONE: zone, "kubernetes.io/arch": "amd64"}


def terms_of(pod):
    return constraints.required_terms(pod.body["spec"])


def is_accepted(pod):
    """Whether Karpenter considers the pod while it is pending."""
    rules = [rule for term in terms_of(pod) for rule in term.get("matchExpressions", [])]
    return not any("matchFields" in term for term in terms_of(pod)) and all(map(_is_valid, rules))


def _is_valid(rule):
    key, operator, values = rule["key"], rule["operator"], rule.get("values", [])
    is_reserved = key.partition("/")[0].endswith("karpenter.sh") and key != POOL
    if is_reserved or key == HOSTNAME or (key, operator) == (POOL, "DoesNotExist"):
        return False
    if operator in ("Gt", "Lt"):
        return len(values) == 1 and values[0].isdigit()
    return all(map(LABEL_VALUE.fullmatch, values)) and (operator != "In" or bool(values))


def launchable(pod, zone="a"):
    """The instance types that it might launch. It reads only the expressions, and tries each term in turn."""
    expressions = [term.get("matchExpressions", []) for term in terms_of(pod)]
    for rules in expressions or [[]]:
        terms = [{"matchExpressions": rules}] if rules else []
        if found := {
            instance
            for instance in INSTANCES
            if constraints.node_matches(terms, "", labels_of(instance, zone))
        }:
            return found
    return set()


def provisioning(*nodes, entry=L4, **options):
    placement = {"whenFull": "Provision", "accelerators": [entry]}
    return Simulation(pipeline(count=1, placement=placement, **options), *nodes)


@pytest.mark.parametrize(
    "labels", [labels_of("g6.xlarge"), {f"{GPU}.product": "NVIDIA-L4", "kubernetes.io/arch": "amd64"}]
)
def test_a_pod_that_a_node_has_rejected_still_gets_a_new_node(labels):
    simulation = provisioning(node("broken", {GPU: 1}, labels))
    simulation.refuse("thinker", "broken")
    assert simulation.settle() == ["+thinker@"]
    (pod,) = simulation.observed.pods
    assert is_accepted(pod)
    assert not constraints.node_matches(terms_of(pod), "broken", labels)
    assert "g6.2xlarge" in launchable(pod)
    assert constraints.node_matches(terms_of(pod), "new", labels_of("g6.xlarge", zone="b"))


def test_an_exclusion_ends_with_the_rejection():
    broken = node("broken", {GPU: 1}, labels_of("g6.xlarge"))
    simulation = provisioning(broken)
    simulation.refuse("thinker", "broken")
    simulation.settle()
    assert launchable(simulation.observed.pods[0]) == {"g6.2xlarge"}
    cordon(simulation, "broken")
    assert simulation.wait(121) == ["-thinker@", "+thinker@"]
    assert simulation.settle() == []
    assert launchable(simulation.observed.pods[0]) == {"g6.xlarge", "g6.2xlarge"}


def test_an_instance_type_whose_devices_are_unsuitable_is_not_launched_again_in_any_zone():
    sliced = labels_of("g6.xlarge") | {f"{GPU}.count": "1", f"{GPU}.product": "NVIDIA-L4"}
    simulation = provisioning(node("sliced", {GPU: 4}, sliced), sizing={0: {"tensor_parallel_size": 2}})
    assert simulation.settle() == ["+thinker@"]
    (pod,) = simulation.observed.pods
    assert (is_accepted(pod), launchable(pod), launchable(pod, "b")) == (True, {"g6.2xlarge"}, {"g6.2xlarge"})


def test_under_the_cluster_autoscaler_only_the_one_node_of_a_group_is_excluded():
    group = {"cloud.google.com/gke-nodepool": "gpus", "cloud.google.com/gke-accelerator": "nvidia-l4"}
    group |= {TYPE: "g2-standard-4", ZONE: "a", "kubernetes.io/arch": "amd64"}
    simulation = provisioning(node("broken", {GPU: 1}, group | {HOSTNAME: "broken"}))
    simulation.refuse("thinker", "broken")
    simulation.settle()
    terms = terms_of(simulation.observed.pods[0])
    assert [
        constraints.node_matches(terms, name, group | {HOSTNAME: name}) for name in ("broken", "new")
    ] == [
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("entry", "instance", "replacements"),
    [
        (L4, "g6.xlarge", {"g6.xlarge", "g6.2xlarge"}),
        ({"platform": "cuda", "minMemory": "40Gi"}, "p5.4xlarge", {"p5.4xlarge"}),
        ({"platform": "cuda"}, "g6.xlarge", INSTANCES.keys() - {"p3.2xlarge"}),
    ],
    ids=["product", "size", "image"],
)
def test_the_replacement_of_a_node_suits_the_pods_that_are_pinned_to_it(entry, instance, replacements):
    simulation = settled(pipeline(count=1, on=[entry]), node("old", {GPU: 1}, labels_of(instance)), node("z"))
    (pod,) = simulation.observed.pods
    assert launchable(pod) == replacements
    assert [
        constraints.node_matches(terms_of(pod), name, labels_of(instance)) for name in ("old", "new")
    ] == [
        True,
        False,
    ]

    cordon(simulation, "old", taints=[taint("karpenter.sh/disrupted")])
    assert (simulation.settle(), evictable(simulation)) == ([], [])
    simulation.objects.append(node("new", {GPU: 1}, labels_of(max(replacements))))
    assert simulation.settle() == ["+thinker@new", "-thinker@old"]


def test_a_pod_can_be_scheduled_on_its_node_though_no_label_names_the_product():
    simulation = settled(pipeline(count=1, on=[L4]), node("a"), dra_slice("a", "L4"))
    assert constraints.node_matches(terms_of(simulation.observed.pods[0]), "a", {})


@pytest.mark.parametrize(
    "options",
    [
        {"sizing": {0: {"num_replicas": 2}}, "gateway": {"replicas": 2}},
        {"rollout": {"nodeDrainTimeoutSeconds": 0}},
    ],
    ids=["siblings", "no timeout"],
)
def test_no_budget_keeps_a_node_from_drift_or_consolidation(options):
    simulation = settled(pipeline(count=1, **options), node("a", {GPU: 2}))
    assert len(evictable(simulation)) == len(simulation.observed.pods) + len(simulation.observed.gateway_pods)
