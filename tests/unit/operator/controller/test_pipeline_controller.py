"""The whole controller, with its caches, work queue and scheduler, against an API server in memory."""

import asyncio
import threading
import time
from collections import Counter

import pytest

from omnistage_operator import kube, names
from omnistage_operator.controller import pipeline_controller, scheduler, waiting_queue, workqueue
from omnistage_operator.controller.api_client import ApiError
from omnistage_operator.placement import step_budget
from omnistage_operator.rollout.planner import Planner
from omnistage_operator.settings import Settings
from tests.support.objects import GPU, node, pipeline, tenant
from tests.support.operator import virtual_time
from tests.support.operator.fake_api_server import FakeApiServer, running_controller, until_idle
from tests.support.runtime.waits import until

URGENT = {"kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 10, "preemptionPolicy": "Never"}


@pytest.fixture(autouse=True)
def short_delays(monkeypatch):
    monkeypatch.setattr(pipeline_controller, "_SETTLE_SECONDS", 0.01)
    monkeypatch.setattr(scheduler, "_BATCH_SECONDS", 0.01)


@pytest.fixture
def planned(monkeypatch):
    """The name of the pipeline, each time that one is planned."""
    found = []
    plan = Planner.plan

    def recording(planner, inventory):
        found.append(planner.specs.buildable[0].revision.name())
        return plan(planner, inventory)

    monkeypatch.setattr(Planner, "plan", recording)
    return found


def wanting(name, gpus=1, **spec):
    return pipeline(name, 1, {0: {"tensor_parallel_size": gpus}}, on=["cuda"], **spec)


def block_writes(server, text):
    """Block the writes that mention `text`. Return an event that is set once one is, and one to free them."""
    blocked, unblock = asyncio.Event(), asyncio.Event()

    async def before_request(method, path, body):
        if method != "GET" and text in f"{path} {body}":
            blocked.set()
            await unblock.wait()

    server.before_request = before_request
    return blocked, unblock


async def test_a_blocked_reconcile_delays_no_other_pipeline():
    server = FakeApiServer(node("a", {GPU: 2}), wanting("slow"))
    blocked, unblock = block_writes(server, "slow")
    async with running_controller(server):
        await blocked.wait()
        server.put(wanting("quick"))
        await until(lambda: server.reason("quick", "Placed") == "Placed")
        assert not server.stage_pods("slow")
        unblock.set()
        await until(lambda: server.stage_pods("slow"))


async def test_a_blocked_reconcile_keeps_the_device_that_it_was_given():
    server = FakeApiServer(node("a", {GPU: 1}), wanting("slow"))
    blocked, unblock = block_writes(server, "slow")
    async with running_controller(server):
        await blocked.wait()
        server.put(wanting("quick"))
        await until(lambda: server.reason("quick", "Placed") == "NoRoom")
        unblock.set()
        await until(lambda: server.stage_pods("slow"))
    assert not server.stage_pods("quick")


async def test_a_reconcile_that_is_blocked_after_creating_its_pod_does_not_count_the_device_twice():
    server = FakeApiServer(node("a", {GPU: 2}), wanting("slow"))
    blocked, _ = block_writes(server, "deployments/slow")
    async with running_controller(server):
        await blocked.wait()
        server.put(wanting("quick"))
        await until(lambda: server.stage_pods("quick"))


async def test_an_error_in_planning_one_waiting_pipeline_stops_no_other(monkeypatch):
    server = FakeApiServer(node("a", {GPU: 1}), tenant("t", "a", {GPU: 1}), wanting("bad"), wanting("good"))
    plan = Planner.plan

    def failing(planner, inventory):
        if planner.specs.buildable[0].revision.name() == "bad":
            raise RuntimeError("a bug")
        return plan(planner, inventory)

    async with running_controller(server) as controller:
        await until_idle(controller, server)
        monkeypatch.setattr(Planner, "plan", failing)
        server.remove("Pod", "t")
        await until(lambda: server.stage_pods("good"))


@pytest.mark.parametrize("others_want", [1, 3], ids=["first in the queue", "last in the queue"])
async def test_a_freed_device_costs_work_only_for_its_pipeline_and_the_front_of_the_queue(
    others_want, planned, monkeypatch
):
    monkeypatch.setattr(waiting_queue, "_FRONT_OF_QUEUE", 2)
    others = [wanting(f"other-{index}", others_want) for index in range(5)]
    queue = [wanting("lucky"), *others] if others_want == 1 else [*others, wanting("lucky")]
    tenants = [tenant(name, "a", {GPU: 1}) for name in ("t", "u")]
    server = FakeApiServer(node("a", {GPU: 2}), *tenants, *queue)
    async with running_controller(server) as controller:
        await until_idle(controller, server)
        planned.clear()
        server.remove("Pod", "t")
        await until(lambda: server.stage_pods("lucky"))
        await until_idle(controller, server)
    assert set(planned) <= {"lucky", "other-0", "other-1"}


async def test_at_rest_a_resync_sends_no_request(monkeypatch, planned):
    monkeypatch.setattr(pipeline_controller, "_RESYNC_SECONDS", 0.3)
    server = FakeApiServer(node("a", {GPU: 1}), wanting("running"), wanting("waiting"))
    async with running_controller(server) as controller:
        await until_idle(controller, server)
        assert [server.reason(name, "Placed") for name in ("running", "waiting")] == ["Placed", "NoRoom"]
        planned.clear()
        server.requests.clear()
        await until(lambda: min(planned.count("running"), planned.count("waiting")) >= 2)
    assert server.requests == []


async def test_the_deletion_of_a_pod_with_no_device_costs_no_planning(planned):
    # The first stage does fit on the node, and the second does not.
    waiting = pipeline("waiting", 2, {1: {"tensor_parallel_size": 2}}, on=["cuda"])
    server = FakeApiServer(node("a", {GPU: 2}), tenant("web", "a", {"cpu": 1}), waiting)
    async with running_controller(server) as controller:
        await until_idle(controller, server)
        assert server.reason("waiting", "Placed") == "NoRoom"
        planned.clear()
        server.remove("Pod", "web")
        await until_idle(controller, server)
    assert planned == []


async def test_a_pipeline_that_waits_for_cpu_starts_when_a_pod_with_no_device_is_deleted():
    server = FakeApiServer(node("a", {GPU: 1, "cpu": 16}), tenant("web", "a", {"cpu": 16}), wanting("demo"))
    async with running_controller(server) as controller:
        await until_idle(controller, server)
        assert server.reason("demo", "Placed") == "NoRoom"
        server.remove("Pod", "web")
        await until(lambda: server.stage_pods("demo"))


async def test_a_new_pipeline_does_not_take_a_freed_device_from_one_that_waits():
    server = FakeApiServer(node("a", {GPU: 1}), tenant("t", "a", {GPU: 1}), wanting("old"))
    async with running_controller(server) as controller:
        await until_idle(controller, server)
        server.remove("Pod", "t")
        server.put(wanting("new"))
        await until(lambda: server.reason("new", "Placed") == "NoRoom")
        await until(lambda: server.stage_pods("old"))


async def test_a_new_leader_serves_the_highest_priority_first_even_if_its_reads_are_slow():
    queue = [wanting("ordinary"), wanting("vip", priorityClassName="urgent")]
    server = FakeApiServer(node("a", {GPU: 1}), URGENT, *queue)

    async def slow_for_vip(method, path, body):
        if method == "GET" and path.endswith("/vip"):
            await asyncio.sleep(0.1)

    server.before_request = slow_for_vip
    async with running_controller(server):
        await until(lambda: server.stage_pods("vip"))
    assert not server.stage_pods("ordinary")


async def test_the_device_of_a_pipeline_that_keeps_failing_goes_to_the_next(monkeypatch):
    monkeypatch.setattr(pipeline_controller, "_RETRIES_THAT_KEEP_CAPACITY", 1)
    server = FakeApiServer(node("a", {GPU: 1}), wanting("failing"), wanting("next"))

    async def fail(method, path, body):
        if method != "GET" and "failing" in path:
            await until(lambda: server.reason("next", "Placed"))
            raise ApiError("etcd is unavailable", 500)

    server.before_request = fail
    async with running_controller(server):
        await until(lambda: server.stage_pods("next"))


async def test_nothing_is_written_from_a_cache_that_is_behind():
    server = FakeApiServer(node("a", {GPU: 4}), wanting("demo"))
    async with running_controller(server) as controller:
        await until_idle(controller, server)
        (pod,) = server.stage_pods("demo")
        server.requests.clear()
        # As far as the cache knows, the pod is gone.
        controller.see(pod, gone=True)
        await until(lambda: server.requests)
        await until_idle(controller, server)
    assert {method for method, _ in server.requests} - {"DRY RUN"} == {"GET"}


async def test_no_device_is_given_twice_while_the_watches_are_silent():
    queue = [wanting(f"p{index}") for index in range(6)]
    server = FakeApiServer(node("a", {GPU: 2}), node("b", {GPU: 2}), *queue)
    async with running_controller(server) as controller:
        server.listener = lambda body, gone: None
        await until_idle(controller, server)
    pods = [pod for index in range(6) for pod in server.stage_pods(f"p{index}")]
    assert Counter(kube.annotation(pod, names.NODE) for pod in pods) == {"a": 2, "b": 2}


@pytest.fixture
async def paused_search(monkeypatch):
    """Pauses the first search in a thread at its first step, until `resume` is set."""

    class PausedSearch:
        started = threading.Event()
        resume = threading.Event()
        outcome = None

    spend = step_budget.spend

    def pausing_spend(steps):
        if PausedSearch.started.is_set() or threading.current_thread() is threading.main_thread():
            return spend(steps)
        PausedSearch.started.set()
        PausedSearch.resume.wait(30)
        try:
            spend(steps)
        except step_budget.SearchCancelledError:
            PausedSearch.outcome = "cancelled"
            raise
        PausedSearch.outcome = "went on"
        return None

    monkeypatch.setattr(step_budget, "spend", pausing_spend)
    yield PausedSearch
    PausedSearch.resume.set()


@pytest.mark.parametrize("cause", ["deleted", "edited", "shut down"])
async def test_a_search_stops_at_its_next_step_when_the_pipeline_is(cause, paused_search):
    server = FakeApiServer(node("a", {GPU: 2}), wanting("demo"))
    key = ("OmniPipeline", "default", "demo")
    async with running_controller(server):
        await until(paused_search.started.is_set)
        if cause == "deleted":
            server.remove("OmniPipeline", "demo")
        elif cause == "edited":
            server.put(wanting("demo", 2) | {"metadata": server.objects[key]["metadata"] | {"generation": 2}})
        if cause != "shut down":
            # The watch event is delivered.
            await asyncio.sleep(0)
            paused_search.resume.set()
            await until(lambda: paused_search.outcome)
        if cause == "edited":
            await until(lambda: server.objects[key].get("status", {}).get("observedGeneration") == 2)
    paused_search.resume.set()
    assert await until(lambda: paused_search.outcome) == "cancelled"


async def test_a_slow_search_delays_no_reconcile_that_has_nothing_to_place(paused_search):
    server = FakeApiServer(node("a", {GPU: 2}), wanting("running"))
    paused_search.started.set()
    async with running_controller(server) as controller:
        await until_idle(controller, server)
        paused_search.started.clear()
        server.put(wanting("hard"))
        await until(paused_search.started.is_set)
        server.remove("Service", "running")
        await until(lambda: ("Service", "default", "running") in server.objects, seconds=10)
        assert paused_search.outcome is None


async def test_a_failed_mount_in_one_of_its_pods_has_a_pipeline_reconciled(planned):
    server = FakeApiServer(node("a", {GPU: 1}), wanting("demo"))
    async with running_controller(server) as controller:
        await until_idle(controller, server)
        (pod,) = server.stage_pods("demo")
        planned.clear()
        for uid, expected in (("a stranger's", []), (pod["metadata"]["uid"], ["demo"])):
            controller.see(
                {"kind": "Event", "metadata": {"namespace": "default"}, "involvedObject": {"uid": uid}}
            )
            await until_idle(controller, server)
            assert planned == expected


async def test_a_relist_finds_the_deletions_that_the_watches_missed():
    server = FakeApiServer(node("a", {GPU: 1}), wanting("first"), wanting("second"))
    async with running_controller(server) as controller:
        await until_idle(controller, server)
        (pod,) = server.stage_pods("first")
        del server.objects["OmniPipeline", "default", "first"]
        del server.objects["Pod", "default", kube.name_of(pod)]
        await controller.relist()
        await until(lambda: server.stage_pods("second"))
        assert [kube.name_of(body) for body in controller.pipelines()] == ["second"]


def test_a_controller_counts_as_stuck_only_once_its_loop_has_stopped():
    async def scenario():
        controller = pipeline_controller.PipelineController(None, Settings())
        await asyncio.sleep(1000)
        assert not controller.is_stuck
        working = asyncio.create_task(controller.work())
        await asyncio.sleep(1000)
        assert not controller.is_stuck
        working.cancel()
        await asyncio.sleep(1000)
        assert controller.is_stuck

    virtual_time.run(scenario())


def vip_and_low(gpus, tenants=""):
    """Return a server with two pipelines of one GPU, on a node where each tenant holds one."""
    others = [tenant(name, "a", {GPU: 1}) for name in tenants]
    queue = [wanting("vip", priorityClassName="urgent"), wanting("low")]
    return FakeApiServer(node("a", {GPU: gpus}), URGENT, *others, *queue)


def scale_vip(server, replicas):
    stage = server.objects["OmniStage", "default", "vip-thinker"]
    server.put(stage | {"spec": stage["spec"] | {"replicas": replicas}})


async def test_a_pipeline_whose_pod_vanishes_gets_the_device_back(monkeypatch):
    server = vip_and_low(gpus=1)
    async with running_controller(server) as controller:
        await until_idle(controller, server)
        # The scheduler runs before the pipeline is reconciled.
        monkeypatch.setattr(pipeline_controller, "_SETTLE_SECONDS", 0.2)
        (pod,) = server.stage_pods("vip")
        server.remove("Pod", kube.name_of(pod))
        await until(lambda: server.stage_pods("vip") or server.stage_pods("low"))
    assert not server.stage_pods("low")


async def test_the_device_of_a_replica_that_is_scaled_away_goes_to_the_next_pipeline():
    server = vip_and_low(gpus=1)
    async with running_controller(server) as controller:
        await until_idle(controller, server)
        scale_vip(server, 0)
        await until(lambda: server.stage_pods("low"))


async def test_one_failed_creation_does_not_give_the_device_away():
    server = vip_and_low(gpus=2, tenants="t")
    failed = []

    async def fail_once(method, path, body):
        if method == "POST" and path.endswith("/pods") and "vip" in kube.name_of(body) and not failed:
            failed.append(kube.name_of(body))
            raise ApiError("etcd has changed its leader", 500)

    async with running_controller(server) as controller:
        await until_idle(controller, server)
        scale_vip(server, 2)
        await until_idle(controller, server)
        server.before_request = fail_once
        server.remove("Pod", "t")
        await until(lambda: len(server.stage_pods("vip")) == 2 or server.stage_pods("low"))
    assert (len(failed), server.stage_pods("low")) == (1, [])


async def test_a_pipeline_that_was_given_a_part_of_what_it_wants_keeps_its_place_in_the_queue():
    server = vip_and_low(gpus=3, tenants="tu")
    async with running_controller(server) as controller:
        await until_idle(controller, server)
        blocked, unblock = block_writes(server, "/vip/status")
        scale_vip(server, 3)
        await blocked.wait()
        for name in "tu":
            server.remove("Pod", name)
            await asyncio.sleep(0.2)
        unblock.set()
        await until(lambda: len(server.stage_pods("vip")) == 3 or server.stage_pods("low"))
    assert not server.stage_pods("low")


async def test_a_new_leader_waits_for_a_higher_priority_that_must_list_events_before_it_plans():
    server = vip_and_low(gpus=2, tenants="t")
    async with running_controller(server) as controller:
        await until_idle(controller, server)
        scale_vip(server, 2)
        await until_idle(controller, server)
    (pod,) = server.stage_pods("vip")
    creating = {"name": "stage", "ready": False, "state": {"waiting": {"reason": "ContainerCreating"}}}
    server.put(pod | {"status": {"phase": "Pending", "containerStatuses": [creating]}})
    server.remove("Pod", "t")

    async def slow_events(method, path, body):
        if method == "GET" and path.endswith("/events"):
            await asyncio.sleep(0.2)

    server.before_request = slow_events
    async with running_controller(server):
        await until(lambda: len(server.stage_pods("vip")) == 2 or server.stage_pods("low"))
    assert not server.stage_pods("low")


def in_other_namespace(body):
    return body | {"metadata": body["metadata"] | {"namespace": "other"}}


async def test_a_pipeline_whose_retries_keep_failing_does_not_keep_the_scheduler(monkeypatch):
    def quota(used):
        metadata = {"name": "pods", "namespace": "other", "uid": "quota"}
        status = {"used": {"pods": str(used)}}
        return {
            "kind": "ResourceQuota",
            "metadata": metadata,
            "spec": {"hard": {"pods": "9999"}},
            "status": status,
        }

    server = FakeApiServer(node("a", {GPU: 2}), quota(9000), in_other_namespace(wanting("hard", 8)))
    plan = Planner.plan
    loop = asyncio.get_running_loop()
    used = iter(range(8999, 0, -1))

    def slow_while_the_quota_loosens(planner, inventory):
        if planner.specs.buildable[0].revision.name() == "hard":
            loop.call_soon_threadsafe(server.put, quota(next(used)))
            time.sleep(0.05)
        return plan(planner, inventory)

    async with running_controller(server) as controller:
        await until_idle(controller, server)
        monkeypatch.setattr(Planner, "plan", slow_while_the_quota_loosens)
        server.put(quota(next(used)))
        server.put(wanting("small"))
        await until(lambda: server.stage_pods("small"), seconds=10)


async def test_a_namespace_whose_writes_all_hang_does_not_hold_every_worker(monkeypatch):
    monkeypatch.setattr(workqueue, "MAX_WORKERS", 2)
    monkeypatch.setattr(workqueue, "_BUSY_SECONDS", 0.1)
    server = FakeApiServer(node("a", {GPU: 8}))
    blocked, _ = block_writes(server, "/other/")
    async with running_controller(server):
        for index in range(4):
            server.put(in_other_namespace(wanting(f"slow-{index}")))
        await blocked.wait()
        server.put(wanting("quick"))
        await until(lambda: server.stage_pods("quick"), seconds=10)
    started = {path.rpartition("/")[2] for _, path in server.requests if "/other/omnipipelines/" in path}
    assert started == {"slow-0", "slow-1"}


async def test_the_late_news_of_a_deletion_does_not_concern_a_new_pipeline_of_the_same_name():
    server = vip_and_low(gpus=1, tenants="t")
    async with running_controller(server) as controller:
        await until_idle(controller, server)
        old = server.objects.pop(("OmniPipeline", "default", "vip"))
        new = wanting("vip")
        new["metadata"]["creationTimestamp"] = "2030-01-02T00:00:00Z"
        server.put(new)
        await until_idle(controller, server)
        controller.see(old, gone=True)
        # The old one's priority is gone with it, and `low` is older than the new one.
        server.remove("Pod", "t")
        await until(lambda: server.stage_pods("vip") or server.stage_pods("low"))
    assert not server.stage_pods("vip")


async def test_a_quota_is_not_given_twice_before_its_watch_has_reported_the_first_pod():
    spec = {"hard": {f"requests.{GPU}": "1"}}
    quota = {"kind": "ResourceQuota", "metadata": {"name": "gpus"}, "spec": spec}
    server = FakeApiServer(node("a", {GPU: 2}), quota, wanting("first"))
    blocked, _ = block_writes(server, "deployments/first")
    async with running_controller(server):
        await blocked.wait()
        server.put(wanting("second"))
        assert await until(lambda: server.reason("second", "Placed")) == "QuotaExceeded"
