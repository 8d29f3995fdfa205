"""`whenFull: Provision`, on virtual time."""

from datetime import timedelta

from omnistage_operator.capacity import constraints
from tests.support.objects import GPU, NPU, gpus, node, pipeline
from tests.support.operator.world import World


def waiting(*entries, count=2, cluster=None, **options):
    placement = {"whenFull": "Provision", "provisionTimeoutSeconds": 600, "accelerators": list(entries)}
    return World(pipeline(count=count, placement=placement, **options), *(cluster or [node("plain")]))


def bind(world, pod, node_name):
    verdict = {"type": "PodScheduled", "status": "True", "lastTransitionTime": world.now.isoformat()}
    pod.body["spec"]["nodeName"], pod.body["status"] = node_name, {"conditions": [verdict]}


def test_pods_float_and_ask_for_a_node_by_the_labels_that_a_cloud_gives_it():
    world = waiting({"platform": "cuda", "products": ["L4"]})
    assert (world.settle(), world.reason("Placed")) == (["+thinker@", "+voice@"], "Provisioning")
    spec = world.seen.pods[0].body["spec"]
    assert spec["containers"][0]["resources"]["limits"] == {GPU: "1"}

    def admits(accelerator):
        labels = {"cloud.google.com/gke-accelerator": accelerator, "kubernetes.io/arch": "amd64"}
        return constraints.node_matches(constraints.required_terms(spec), "new", labels)

    assert (admits("nvidia-l4"), admits("nvidia-tesla-t4")) == (True, False)


def test_pods_that_the_scheduler_binds_to_a_new_node_stay():
    world = waiting()
    world.settle()
    world.objects.append(gpus("new", "L4", 2))
    for pod in world.seen.pods:
        bind(world, pod, "new")
    assert (world.settle(), world.reason("Progressing")) == (["+gateway"], "Complete")


def test_floating_pods_give_way_to_pinned_ones_when_any_allowed_accelerator_has_room():
    world = waiting({"platform": "cuda"}, {"platform": "npu"})
    world.settle()
    world.objects.append(node("ascend", {NPU: 2}))
    assert world.step() == ["-thinker@", "-voice@", "+thinker@ascend", "+voice@ascend", "+gateway"]


def test_a_partial_set_is_released_at_the_deadline_and_none_floats_during_the_pause():
    world = waiting()
    world.settle()
    world.now += timedelta(hours=1)
    assert world.step() == []
    world.objects.append(gpus("new", "L4", 1))
    bind(world, world.seen.pods[0], "new")
    world.now += timedelta(seconds=599)
    assert world.step() == ["+gateway"]
    world.now += timedelta(seconds=1)
    assert world.step() == ["-voice@", "-thinker@"]
    assert (world.settle(), world.reason("Placed")) == (["-gateway"], "NoRoom")
    assert "Only some stages got a node within 600 s" in world.findings["Placed"].message
    assert world.wait(600) == ["+thinker@", "+voice@"]


def test_further_replicas_float_with_no_deadline():
    world = waiting(count=1, sizing={0: {"num_replicas": 2}}, cluster=[gpus("a", "L4", 1)])
    assert world.settle() == ["+thinker@a", "+thinker@", "+gateway"]
    world.now += timedelta(days=1)
    assert (world.settle(), world.reason("Ready")) == ([], "Serving")
    world.scale("demo-thinker", 1)
    assert world.settle() == ["-thinker@"]


def test_a_product_that_no_label_can_ask_for_floats_nothing_and_says_so():
    world = waiting({"platform": "cuda", "products": ["Z9000"]})
    assert world.settle() == []
    assert "No known node label picks cuda Z9000" in world.findings["Placed"].message


def test_a_floating_pod_keeps_off_nodes_that_only_the_scheduler_would_think_fit():
    sliced = gpus("sliced", "H100", 16, {f"{GPU}.count": "4", "kubernetes.io/arch": "amd64"})
    world = waiting(
        count=1, sizing={0: {"tensor_parallel_size": 2}}, cluster=[sliced, gpus("broken", "H100", 2)]
    )
    world.refuse("thinker", "broken")
    assert world.settle() == ["+thinker@"]
    terms = constraints.required_terms(world.seen.pods[0].body["spec"])

    def admits(labels):
        return constraints.node_matches(terms, "any", {"kubernetes.io/arch": "amd64"} | labels)

    new = {"node.kubernetes.io/instance-type": "large"}
    assert admits(new)
    assert not any(admits(each["metadata"]["labels"]) for each in world.objects)
    assert not admits(new | {f"{GPU}.sharing-strategy": "time-slicing"})
