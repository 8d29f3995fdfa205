"""How a pod's requests are added up."""

from omnistage_operator.capacity import amounts
from tests.support.objects import GPU, node, pipeline, tenant
from tests.support.operator.simulated_cluster import nodes_of, plan


def test_an_absurd_request_by_another_pod_fills_its_node_and_no_other():
    cluster = [node("a", {GPU: 1}), tenant("t", "a", {GPU: "1e999"}), node("b", {GPU: 2})]
    assert nodes_of(plan(pipeline(count=1), *cluster)) == {"thinker": "b"}


def test_demand_is_counted_as_the_scheduler_counts_it():
    def asks(cpu, **more):
        return {"resources": {"requests": {"cpu": cpu}, "limits": {"cpu": 64, GPU: 1}}, **more}

    spec = {
        "initContainers": [asks("500m", restartPolicy="Always"), asks(4)],
        "containers": [asks(1), asks(0.25)],
        "overhead": {"cpu": "10m"},
    }
    assert amounts.pod_total(spec) == {"cpu": 4510, GPU: 3000, "pods": 1000}
