"""Unpinned pods under `whenFull: Provision`, on virtual time."""

from datetime import timedelta

from omnistage_operator.capacity import constraints
from tests.support.objects import GPU, NPU, gpus, node, pipeline
from tests.support.operator.simulated_cluster import Simulation


def waiting(*entries, count=2, cluster=None, **options):
    placement = {"whenFull": "Provision", "provisionTimeoutSeconds": 600, "accelerators": list(entries)}
    return Simulation(pipeline(count=count, placement=placement, **options), *(cluster or [node("plain")]))


def bind(simulation, pod, node_name):
    verdict = {"type": "PodScheduled", "status": "True", "lastTransitionTime": simulation.now.isoformat()}
    pod.body["spec"]["nodeName"], pod.body["status"] = node_name, {"conditions": [verdict]}


def test_unpinned_pods_ask_for_a_node_by_the_labels_that_a_cloud_gives_it():
    simulation = waiting({"platform": "cuda", "products": ["L4"]})
    assert (simulation.settle(), simulation.reason("Placed")) == (["+thinker@", "+voice@"], "Provisioning")
    spec = simulation.observed.pods[0].body["spec"]
    assert spec["containers"][0]["resources"]["limits"] == {GPU: "1"}

    def admits(accelerator):
        labels = {"cloud.google.com/gke-accelerator": accelerator, "kubernetes.io/arch": "amd64"}
        return constraints.node_matches(constraints.required_terms(spec), "new", labels)

    assert (admits("nvidia-l4"), admits("nvidia-tesla-t4")) == (True, False)


def test_pods_that_the_scheduler_binds_to_a_new_node_stay():
    simulation = waiting()
    simulation.settle()
    simulation.objects.append(gpus("new", "L4", 2))
    for pod in simulation.observed.pods:
        bind(simulation, pod, "new")
    assert (simulation.settle(), simulation.reason("Progressing")) == (["+gateway"], "Complete")


def test_unpinned_pods_are_replaced_by_pinned_ones_when_any_allowed_accelerator_has_capacity():
    simulation = waiting({"platform": "cuda"}, {"platform": "npu"})
    simulation.settle()
    simulation.objects.append(node("ascend", {NPU: 2}))
    assert simulation.step() == ["-thinker@", "-voice@", "+thinker@ascend", "+voice@ascend", "+gateway"]


def test_a_partial_set_is_released_at_the_deadline_and_no_unpinned_pod_is_created_during_the_backoff():
    simulation = waiting()
    simulation.settle()
    simulation.now += timedelta(hours=1)
    assert simulation.step() == []
    simulation.objects.append(gpus("new", "L4", 1))
    bind(simulation, simulation.observed.pods[0], "new")
    simulation.now += timedelta(seconds=599)
    assert simulation.step() == ["+gateway"]
    simulation.now += timedelta(seconds=1)
    assert simulation.step() == ["-voice@", "-thinker@"]
    assert (simulation.settle(), simulation.reason("Placed")) == (["-gateway"], "NoRoom")
    assert "Only some stages got a node within 600 s" in simulation.conditions["Placed"].message
    assert simulation.wait(600) == ["+thinker@", "+voice@"]


def test_further_replicas_wait_unpinned_with_no_deadline():
    simulation = waiting(count=1, sizing={0: {"num_replicas": 2}}, cluster=[gpus("a", "L4", 1)])
    assert simulation.settle() == ["+thinker@a", "+thinker@", "+gateway"]
    simulation.now += timedelta(days=1)
    assert (simulation.settle(), simulation.reason("Ready")) == ([], "Serving")
    simulation.scale("demo-thinker", 1)
    assert simulation.settle() == ["-thinker@"]


def test_a_product_that_no_label_can_ask_for_creates_no_pod_and_says_so():
    simulation = waiting({"platform": "cuda", "products": ["Z9000"]})
    assert simulation.settle() == []
    assert "No known node label picks cuda Z9000" in simulation.conditions["Placed"].message


def test_an_unpinned_pod_keeps_off_nodes_that_only_the_scheduler_would_think_fit():
    sliced = gpus("sliced", "H100", 16, {f"{GPU}.count": "4", "kubernetes.io/arch": "amd64"})
    simulation = waiting(
        count=1, sizing={0: {"tensor_parallel_size": 2}}, cluster=[sliced, gpus("broken", "H100", 2)]
    )
    simulation.refuse("thinker", "broken")
    assert simulation.settle() == ["+thinker@"]
    terms = constraints.required_terms(simulation.observed.pods[0].body["spec"])

    def admits(labels):
        return constraints.node_matches(terms, "any", {"kubernetes.io/arch": "amd64"} | labels)

    new = {"node.kubernetes.io/instance-type": "large"}
    assert admits(new)
    assert not any(admits(body["metadata"]["labels"]) for body in simulation.objects)
    assert not admits(new | {f"{GPU}.sharing-strategy": "time-slicing"})
