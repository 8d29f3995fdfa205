"""What the Eviction API would respond in an in-memory cluster. The control-plane tests ask the real one."""

from omnistage_operator import kube
from omnistage_operator.capacity import constraints


def cordon(simulation, name, **spec):
    (node,) = (body for body in simulation.objects if kube.name_of(body) == name)
    node["spec"] = spec or {"unschedulable": True}


def selects(budget, pod):
    labels, selector = pod.body["metadata"]["labels"], budget["spec"]["selector"]
    rules = selector.get("matchExpressions", [])
    has_labels = selector["matchLabels"].items() <= labels.items()
    return has_labels and all(constraints.matches(rule, labels.get(rule["key"])) for rule in rules)


def may_evict(simulation, pod):
    """Karpenter asks this of every pod of a node, before it replaces the node for drift or consolidation."""
    seen = simulation.observed
    budgets = [budget for budget in seen.of_kind("PodDisruptionBudget") if selects(budget, pod)]
    if len(budgets) != 1:
        return not budgets
    healthy = sum(other.ready and selects(budgets[0], other) for other in (*seen.pods, *seen.gateway_pods))
    return not pod.ready or healthy > budgets[0]["spec"]["minAvailable"]


def evictable(simulation):
    """The stage of each ready pod that could be evicted now, or `gateway`."""
    pods = (*simulation.observed.pods, *simulation.observed.gateway_pods)
    return sorted(pod.stage or "gateway" for pod in pods if pod.ready and may_evict(simulation, pod))


def drain(simulation, pods):
    """Evict as many of the pods as the budgets allow, in turn, with no reconcile between. Return those."""
    evicted = []
    for pod in pods:
        if may_evict(simulation, pod):
            simulation.delete(pod.body)
            evicted.append(pod)
    return evicted
