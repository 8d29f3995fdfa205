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
