"""The cache of nodes and pods, as watch events and listings overtake each other."""

from omnistage_operator.controller.capacity_informer import CapacityInformer
from tests.support.objects import GPU, node, tenant
from tests.support.operator.simulated_cluster import SETTINGS


def known(body):
    body["metadata"]["uid"] = body["metadata"]["name"]
    return body


def test_only_a_change_that_may_free_capacity_is_reported():
    informer, pod = CapacityInformer(SETTINGS.table), known(tenant("t", "a", {GPU: 1}))
    assert [informer.see(known(node("a", {GPU: count}))) for count in (1, 1, 2)] == [True, False, True]
    assert [informer.see(pod), informer.see(pod), informer.see(pod, gone=True)] == [False, False, True]


async def test_a_relist_drops_what_vanished_and_keeps_what_happened_meanwhile():
    informer = CapacityInformer(SETTINGS.table)
    vanished, deleted, created = (
        known(tenant(name, name, {GPU: 1})) for name in ("vanished", "deleted", "new")
    )
    informer.see(vanished)

    class Listing:
        async def list_objects(self, kind, **_):
            if kind == "Pod":
                informer.see(deleted, gone=True)
                informer.see(created)
                yield deleted
            for name in ("vanished", "deleted", "new") if kind == "Node" else ():
                yield known(node(name, {GPU: 1}))

    await informer.relist(Listing())
    assert [name for name, free in informer.cache.inventory().free.items() if not free[GPU]] == ["new"]


def test_the_inventory_of_nodes_is_counted_again_for_a_node_and_not_for_a_pod():
    informer = CapacityInformer(SETTINGS.table)
    informer.see(known(node("a", {GPU: 1})))
    counted = informer.inventory_of_nodes()
    informer.see(known(tenant("t", "a", {GPU: 1})))
    informer.see(known(tenant("t", "a", {GPU: 1})), gone=True)
    assert informer.inventory_of_nodes() is counted
    informer.see(known(node("a", {GPU: 1}, unschedulable=True)))
    assert informer.inventory_of_nodes().nodes["a"].cordoned
