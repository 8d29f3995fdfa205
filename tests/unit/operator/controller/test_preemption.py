"""Preemption by the whole controller, with several pipelines in a cluster in memory."""

import asyncio
import json

import pytest

from omnistage_operator import kube, names
from omnistage_operator.controller.api_client import ApiError
from tests.support.objects import GPU, tenant
from tests.support.operator.fake_cluster import FakeCluster, gang, gpu_node, on_virtual_time

pytestmark = pytest.mark.simulation


def foreign(name, node_name, gpus, priority=None):
    pod = tenant(name, node_name, {GPU: gpus})
    pod["spec"] |= {"priorityClassName": priority} if priority else {}
    return pod


@on_virtual_time
async def test_a_whole_pipeline_is_stopped_and_is_gone_before_the_preemptor_has_a_pod():
    async with FakeCluster(gpu_node("a", 2), gpu_node("b", 1)) as cluster:
        await cluster.apply(gang("victim", 2, 1))
        cluster.history.clear()
        await cluster.apply(gang("urgent", 2, priority="high"))
        assert cluster.serving() == {"urgent"}
        assert not cluster.stage_pods("victim")
        changes = cluster.changes("gone", "created", "evicted")
        assert sorted(changes) == ["created urgent@a", "gone victim@a", "gone victim@b"]
        assert changes.index("gone victim@a") < changes.index("created urgent@a")


@on_virtual_time
async def test_both_pipelines_report_the_preemption_until_it_is_over():
    async with FakeCluster(gpu_node("a", 2)) as cluster:
        await cluster.apply(gang("victim", 2))
        cluster.drain_seconds = 30
        await cluster.apply(gang("urgent", 2, priority="high"))
        queue = cluster.status("urgent")["queue"]
        assert (queue["position"], queue["waitingFor"]) == (1, "Preemption")
        assert [(found["node"], found["resources"][GPU]) for found in queue["reservations"]] == [("a", "2")]
        assert cluster.reason("urgent", "Placed") == "Preempting"

        await cluster.until(lambda: cluster.serving() == {"urgent"})
        preemption = cluster.status("victim")["preemption"]
        assert (preemption["scope"], "urgent" in preemption["message"]) == ("Pipeline", True)
        assert "drains" not in preemption["message"]
        assert cluster.status("victim")["queue"]["position"] == 1
        assert "queue" not in cluster.status("urgent")

        cluster.delete("urgent")
        await cluster.until(lambda: cluster.serving() == {"victim"})
        await cluster.settle()
        assert not cluster.status("victim").keys() & {"queue", "preemption"}


@on_virtual_time
async def test_a_victim_rejoins_the_queue_ahead_of_a_younger_pipeline_that_has_waited_longer():
    async with FakeCluster(gpu_node("a", 1)) as cluster:
        await cluster.apply(gang("victim", 1), gang("younger", 1), gang("urgent", 1, priority="high"))
        assert [cluster.status(name)["queue"]["position"] for name in ("victim", "younger")] == [1, 2]
        cluster.delete("urgent")
        await cluster.settle()
        assert cluster.serving() == {"victim"}


@on_virtual_time
async def test_a_surplus_replica_is_taken_in_preference_to_a_pipeline_and_returns_later():
    async with FakeCluster(gpu_node("a", 3)) as cluster:
        await cluster.apply(gang("single", 1), gang("double", 1, replicas=2))
        await cluster.apply(gang("urgent", 1, priority="high"))
        assert cluster.changes("deleted", "evicted") == ["deleted double@a"]
        assert cluster.serving() == {"single", "double", "urgent"}
        assert cluster.status("double")["preemption"]["scope"] == "Replicas"
        cluster.delete("urgent")
        await cluster.settle()
        assert cluster.nodes_of("double") == ["a", "a"]
        assert "preemption" not in cluster.status("double")


@on_virtual_time
async def test_a_victim_that_fits_elsewhere_is_moved_and_not_stopped():
    async with FakeCluster(gpu_node("a", 2), gpu_node("b", 1)) as cluster:
        await cluster.apply_on("a", gang("victim", 1))
        cluster.history.clear()
        await cluster.apply(gang("urgent", 2, priority="high"))
        assert cluster.changes("ready", "deleted") == ["ready victim@b", "deleted victim@a", "ready urgent@a"]


@on_virtual_time
async def test_the_lowest_priority_is_stopped_and_no_more_than_is_needed():
    async with FakeCluster(gpu_node("a", 3)) as cluster:
        await cluster.apply(
            gang("lowest", 1, priority="low"), gang("plain", 1), gang("good", 1, priority="medium")
        )
        await cluster.apply(gang("urgent", 1, priority="high"))
        assert cluster.changes("deleted", "evicted") == ["deleted lowest@a"]


@pytest.mark.parametrize(
    ("running", "waiting"),
    [
        (gang("running", 2), gang("waiting", 2, priority="patient")),
        (gang("running", 2, priority="high"), gang("waiting", 2, priority="high")),
        (gang("running", 2), gang("waiting", 2, 1, priority="high")),
    ],
    ids=["preemptionPolicy: Never", "equal priority", "only a part of the gang would fit"],
)
@on_virtual_time
async def test_nothing_is_stopped_with(running, waiting):
    async with FakeCluster(gpu_node("a", 2)) as cluster:
        await cluster.apply(running, waiting)
        assert cluster.changes("created", "deleted", "evicted") == ["created running@a"]


@on_virtual_time
async def test_a_pipeline_that_never_preempts_is_still_first_in_the_queue():
    async with FakeCluster(gpu_node("a", 1)) as cluster:
        await cluster.apply(gang("running", 1), gang("older", 1), gang("patient", 1, priority="patient"))
        cluster.delete("running")
        await cluster.settle()
        assert cluster.serving() == {"patient"}


@on_virtual_time
async def test_a_pipeline_that_wakes_from_zero_preempts():
    sleeper = gang("sleeper", 1, 1, priority="high")
    sleeper["spec"]["stages"] = [
        {"name": name, "autoscaling": {"minReplicas": 0, "maxReplicas": 1}} for name in ("thinker", "voice")
    ]
    async with FakeCluster(gpu_node("a", 2)) as cluster:
        await cluster.apply(sleeper)
        cluster.scale("sleeper", 0)
        await cluster.apply(gang("squatter", 2))
        assert cluster.nodes_of("squatter") == ["a"]
        cluster.scale("sleeper", 1)
        await cluster.settle()
        assert (cluster.nodes_of("sleeper"), cluster.nodes_of("squatter")) == (["a", "a"], [])
        assert not cluster.changes("evicted")


@on_virtual_time
async def test_the_replacement_of_a_replica_on_a_lost_node_preempts():
    async with FakeCluster(gpu_node("a", 1), gpu_node("b", 1)) as cluster:
        await cluster.apply_on("a", gang("urgent", 1, priority="high"))
        await cluster.apply(gang("victim", 1))
        cluster.lose_node("a")
        await cluster.until(lambda: cluster.nodes_of("urgent") == ["b"])
        await cluster.settle()
        assert cluster.serving() == {"urgent"}
        assert not cluster.changes("evicted")


@on_virtual_time
async def test_a_preemptor_whose_pods_admission_rejects_stops_nothing_and_reserves_nothing():
    async with FakeCluster(gpu_node("a", 2)) as cluster:
        cluster.rejection = lambda pod: kube.name_of(pod).startswith("urgent") and "A webhook denied it."
        await cluster.apply(gang("victim", 1), gang("urgent", 2, priority="high"))
        assert "A webhook denied it" in json.dumps(cluster.status("urgent"))
        await cluster.apply(gang("small", 1))
        await asyncio.sleep(120)
        assert cluster.serving() == {"victim", "small"}
        assert not cluster.changes("deleted", "evicted")

        cluster.rejection = lambda pod: None
        await cluster.until(lambda: cluster.serving() == {"urgent"}, seconds=600)


@on_virtual_time
async def test_a_preemptor_whose_dry_runs_fail_backs_off_and_stops_nothing():
    async def fail(method, path, body):
        if method == "POST" and path.endswith("/pods") and kube.name_of(body).startswith("urgent"):
            attempts.append(body)
            raise ApiError("The webhook does not respond.", 500)

    attempts = []
    async with FakeCluster(gpu_node("a", 2)) as cluster:
        await cluster.apply(gang("victim", 2), gang("waiting", 2))
        cluster.before_request = fail
        cluster.put(gang("urgent", 2, priority="high"))
        await asyncio.sleep(120)
        assert 2 < len(attempts) < 15
        assert not cluster.changes("deleted", "evicted")
        cluster.before_request = None
        await cluster.until(lambda: cluster.serving() == {"urgent"})


@on_virtual_time
async def test_a_dry_run_of_a_pod_that_the_watch_has_yet_to_report_is_no_error(caplog):
    async with FakeCluster(gpu_node("a", 2), foreign("critical", "a", 1, "high")) as cluster:
        cluster.watch_seconds["Pod"] = 5
        await cluster.apply(gang("pair", 1, replicas=2))
        assert cluster.status("pair")["queue"]["waitingFor"] == "Reservation"
        assert "will try again" not in caplog.text


@on_virtual_time
async def test_a_preemptor_that_exceeds_its_quota_stops_nothing():
    quota = {"kind": "ResourceQuota", "metadata": {"name": "gpus", "namespace": "limited"}}
    quota["spec"] = {"hard": {f"requests.{GPU}": "1"}}
    async with FakeCluster(gpu_node("a", 2), quota) as cluster:
        await cluster.apply(gang("victim", 2), gang("urgent", 2, priority="high", namespace="limited"))
        assert cluster.reason("urgent", "Placed") == "QuotaExceeded"
        assert not cluster.changes("deleted", "evicted")


@pytest.mark.parametrize(
    ("gpus", "stopped"), [(1, ["evicted batch@a"]), (2, ["deleted victim@a", "evicted batch@a"])]
)
@on_virtual_time
async def test_kube_scheduler_is_left_to_evict_only_foreign_pods(gpus, stopped):
    async with FakeCluster(gpu_node("a", 2), foreign("batch", "a", 1, "low")) as cluster:
        await cluster.apply(gang("victim", 1), gang("urgent", gpus, priority="high"))
        assert cluster.changes("deleted", "evicted") == stopped
        assert "urgent" in cluster.serving()


@on_virtual_time
async def test_nothing_is_stopped_beside_a_foreign_pod_that_cannot_be_evicted():
    async with FakeCluster(gpu_node("a", 2), foreign("critical", "a", 1, "high")) as cluster:
        await cluster.apply(gang("running", 1), gang("urgent", 2, priority="high"))
        assert not cluster.changes("deleted", "evicted")


@pytest.mark.parametrize("spare_gpus", [0, 1], ids=["stopped", "moved"])
@on_virtual_time
async def test_no_status_or_event_names_an_object_of_another_namespace(spare_gpus):
    written = {"violet": [], "blue": []}

    async def record(method, path, body):
        if method in ("POST", "PATCH"):
            written[path.split("/namespaces/")[1].partition("/")[0]].append(json.dumps(body))

    async with FakeCluster(gpu_node("a", 3), gpu_node("b", spare_gpus)) as cluster:
        cluster.before_request = record
        batch = foreign("green-batch", "a", 1, "low")
        batch["metadata"]["namespace"] = "green"
        cluster.put(batch)
        await cluster.apply_on("a", gang("violet-victim", 1, namespace="violet"))
        await cluster.apply(gang("blue-urgent", 3, priority="high", namespace="blue"))
        await cluster.apply(gang("violet-late", 3, namespace="violet"))
        assert "blue-urgent" in cluster.serving()
    for namespace, others in (("violet", ["blue", "green"]), ("blue", ["violet", "green"])):
        assert not [text for text in written[namespace] if any(other in text for other in others)]


@on_virtual_time
async def test_two_preemptors_do_not_count_on_the_same_victim():
    async with FakeCluster(gpu_node("a", 2), gpu_node("b", 2)) as cluster:
        await cluster.apply(gang("one", 2), gang("two", 2))
        await cluster.apply(*(gang(name, 2, priority="high") for name in ("first", "second", "third")))
        assert cluster.serving() == {"first", "second"}
        assert not cluster.changes("evicted")


@on_virtual_time
async def test_a_higher_priority_takes_over_the_devices_that_a_preemption_is_freeing():
    async with FakeCluster(gpu_node("a", 2)) as cluster:
        await cluster.apply(gang("victim", 2))
        cluster.put(gang("good", 2, priority="medium"))
        await cluster.until(lambda: cluster.changes("deleted"))
        await cluster.apply(gang("urgent", 2, priority="high"))
        assert cluster.changes("created") == ["created victim@a", "created urgent@a"]


@on_virtual_time
async def test_a_preemptor_stops_no_second_victim_while_the_first_drains_for_long():
    async with FakeCluster(gpu_node("a", 2), gpu_node("b", 2)) as cluster:
        await cluster.apply(gang("one", 2), gang("two", 2))
        cluster.drain_seconds = 300
        cluster.put(gang("urgent", 2, priority="high"))
        await cluster.until(lambda: "urgent" in cluster.serving(), seconds=1300)
        assert len(cluster.changes("deleted", "evicted")) == 1


def delete(cluster):
    cluster.delete("urgent")


def suspend(cluster):
    cluster.edit("urgent", suspend=True)


def lower_its_priority(cluster):
    cluster.edit("urgent", priorityClassName="low")


def enlarge(cluster):
    cluster.edit("urgent", deploy=gang("urgent", 8)["spec"]["deploy"])


@pytest.mark.parametrize("change", [delete, suspend, lower_its_priority, enlarge])
@on_virtual_time
async def test_a_victim_returns_if_the_preemptor_gives_up_during_the_drain(change):
    async with FakeCluster(gpu_node("a", 2)) as cluster:
        await cluster.apply(gang("victim", 1, 1))
        cluster.put(gang("urgent", 2, priority="high"))
        await cluster.until(lambda: cluster.status("victim").get("preemption"))
        change(cluster)
        await cluster.settle()
        assert cluster.serving() == {"victim"}
        assert not cluster.status("victim").keys() & {"queue", "preemption"}
        assert "created urgent@a" not in cluster.changes("created")


@on_virtual_time
async def test_nothing_is_stopped_for_a_preemptor_that_is_deleted_before_it_has_written_its_status():
    async def delete_first(method, path, body):
        if path.endswith("/urgent/status") and not deleted:
            deleted.append(cluster.delete("urgent"))

    deleted = []
    async with FakeCluster(gpu_node("a", 2)) as cluster:
        await cluster.apply(gang("victim", 2))
        cluster.before_request = delete_first
        await cluster.apply(gang("urgent", 2, priority="high"))
        assert deleted
        assert not cluster.changes("deleted", "evicted")


@pytest.mark.parametrize(
    ("of_spec", "of_pods", "victim", "preemptor"),
    [("high", "low", "mixed", "plain"), ("low", "high", "plain", "mixed")],
)
@on_virtual_time
async def test_a_pipeline_has_the_priority_that_a_pod_template_gives_its_pods(
    of_spec, of_pods, victim, preemptor
):
    pipelines = {"plain": gang("plain", 2), "mixed": gang("mixed", 2, priority=of_spec)}
    pipelines["mixed"]["spec"]["podTemplate"] = {"spec": {"priorityClassName": of_pods}}
    async with FakeCluster(gpu_node("a", 2)) as cluster:
        await cluster.apply(pipelines[victim])
        cluster.put(pipelines[preemptor])
        await cluster.until(lambda: cluster.serving() == {preemptor}, seconds=30)
        assert cluster.changes("deleted", "evicted") == [f"deleted {victim}@a"]


@on_virtual_time
async def test_preemptors_whose_services_are_rejected_stop_nothing():
    async def reject_services(method, path, body):
        if method in ("POST", "PATCH") and "/namespaces/limited/services" in path:
            raise ApiError("exceeded quota: services", 403)

    async with FakeCluster(gpu_node("a", 2)) as cluster:
        await cluster.apply(gang("victim", 2))
        cluster.before_request = reject_services
        for name in ("one", "two"):
            cluster.put(gang(name, 2, priority="high", namespace="limited"))
        await asyncio.sleep(20)
        assert not cluster.changes("deleted", "evicted")
        cluster.before_request = None
        await cluster.until(lambda: "victim" not in cluster.serving())


@on_virtual_time
async def test_a_victim_is_moved_to_devices_that_a_lower_priority_has_reserved():
    async with FakeCluster(
        gpu_node("a", 2), gpu_node("b", 4), foreign("critical", "b", 3, "high")
    ) as cluster:
        await cluster.apply_on("a", gang("victim", 1))
        await cluster.apply(gang("large", 3))
        assert cluster.status("large")["queue"]["waitingFor"] == "Reservation"
        cluster.history.clear()
        await cluster.apply(gang("urgent", 2, priority="high"))
        assert cluster.changes("ready", "deleted") == ["ready victim@b", "deleted victim@a", "ready urgent@a"]


@pytest.mark.slow
@on_virtual_time
async def test_moves_that_fail_in_turn_do_not_keep_a_higher_priority_waiting():
    async with FakeCluster(gpu_node("a", 3), gpu_node("b", 1), gpu_node("c", 1)) as cluster:
        await cluster.apply_on("a", gang("one", 1), gang("two", 1))
        cluster.never_ready = lambda pod: pod.node in ("b", "c")
        cluster.put(gang("urgent", 2, priority="high"))
        await cluster.until(lambda: "urgent" in cluster.serving(), seconds=3700)


@pytest.mark.parametrize("drain_seconds", [0, 6])
@on_virtual_time
async def test_the_preemptor_does_not_wait_for_its_resync_once_only_foreign_pods_are_left(drain_seconds):
    async with FakeCluster(gpu_node("a", 2), foreign("batch", "a", 1)) as cluster:
        await cluster.apply(gang("victim", 1, priority="medium"))
        cluster.drain_seconds = drain_seconds
        cluster.put(gang("urgent", 2, priority="high"))
        await cluster.until(lambda: cluster.changes("deleted"))
        if not drain_seconds:
            cluster.remove("Pod", kube.name_of(cluster.stage_pods("victim")[0]))
        await cluster.until(lambda: cluster.stage_pods("urgent"), seconds=20)


@on_virtual_time
async def test_a_preemptor_whose_pod_every_node_rejects_stops_one_victim_only():
    async def reject(method, path, body):
        if method == "POST" and path.endswith("/pods") and kube.name_of(body).startswith("urgent"):
            # As with an anti-affinity that placement does not model, kube-scheduler never binds it.
            body["spec"]["containers"][0]["resources"]["limits"][GPU] = "100"

    async with FakeCluster(gpu_node("a", 1), gpu_node("b", 1)) as cluster:
        await cluster.apply(gang("one", 1, movable=False), gang("two", 1, movable=False))
        cluster._check_booking = lambda pod: None
        cluster.before_request = reject
        cluster.put(gang("urgent", 1, priority="high"))
        await asyncio.sleep(180)
        assert len([change for change in cluster.changes("deleted") if "urgent" not in change]) == 1
        assert cluster.serving() == {"one", "two"}


@on_virtual_time
async def test_a_pod_template_cannot_make_a_pod_count_as_moved():
    body = gang("forged", 1)
    body["spec"]["podTemplate"] = {"metadata": {"annotations": {names.PREDECESSOR: "any"}}}
    async with FakeCluster(gpu_node("a", 1)) as cluster:
        await cluster.apply(body)
        assert [kube.annotation(pod, names.PREDECESSOR) for pod in cluster.stage_pods("forged")] == [""]
