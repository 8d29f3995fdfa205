"""Scheduling decisions with the real planner: which victims are chosen, and what is reserved."""

import itertools
from datetime import timedelta

import pytest

from omnistage_api import loader
from omnistage_operator import kube
from omnistage_operator.desired import states
from omnistage_operator.observed import ObservedState
from omnistage_operator.rollout.effective_specs import EffectiveSpecs
from omnistage_operator.rollout.planner import Planner
from omnistage_operator.scheduling import plans
from omnistage_operator.scheduling.state import Applicant, SchedulingState
from omnistage_operator.settings import Defragmentation
from tests.support.objects import GPU, NPU, node, pipeline, tenant
from tests.support.operator.simulated_cluster import NOW, READY, SETTINGS, inventory_of

PRIORITIES = {"low": 1, "middle": 5, "high": 10, "patient": 10}


def priority_class(name):
    policy = "Never" if name == "patient" else "PreemptLowerPriority"
    return {
        "kind": "PriorityClass",
        "metadata": {"name": name},
        "value": PRIORITIES[name],
        "preemptionPolicy": policy,
    }


def manifest(name, *devices, priority="low", replicas=1, movable=True, on=("cuda",)):
    """A pipeline with a stage for each number of devices."""
    sizing = {
        stage_id: {"tensor_parallel_size": count, "num_replicas": replicas}
        for stage_id, count in enumerate(devices)
    }
    body = pipeline(name, len(devices), sizing, on=on, priorityClassName=priority)
    body["spec"]["placement"] |= {"movable": movable, "layout": "PerStage"}
    return body


class Cluster:
    """Nodes with the given numbers of GPUs, and the scheduler's state."""

    def __init__(self, **gpus):
        self.objects = [
            *map(priority_class, PRIORITIES),
            *(node(name, {GPU: count}) for name, count in gpus.items()),
        ]
        self.state = SchedulingState()
        self._arrivals = {}
        self._uids = itertools.count()

    def run(self, nodes, name, *devices, **options):
        """Start a pipeline on these nodes."""
        body = manifest(name, *devices, **options)
        plan = self._planner(body).plan(inventory_of(*self.objects).restricted_to(nodes))
        assert not plan.actions.unplaced
        pods = [pod | {"status": READY} for new in plan.actions.new_replicas for pod in new.objects]
        for pod in pods:
            pod["metadata"] |= {"uid": f"{name}-{next(self._uids)}", "creationTimestamp": kube.timestamp(NOW)}
        self.objects += pods
        observed = ObservedState(pods, plan.desired.revision.id)
        settled = self._planner(body, observed).plan(inventory_of(*self.objects))
        self.state.set_pipeline(("default", name), plans.running_pipeline(settled, None), NOW)

    def pods(self, name):
        return [body for body in self.objects if kube.label(body, "omnistage.io/pipeline") == name]

    def decide(self, name, *devices, **options):
        """Decide for a new pipeline, and confirm its nomination."""
        key = "default", name
        rank = (
            -PRIORITIES[options.get("priority", "low")],
            "",
            self._arrivals.setdefault(name, len(self._arrivals)),
        )
        planner = self._planner(manifest(name, *devices, **options))
        decision = plans.decide(self.state, Applicant(key, rank), inventory_of(*self.objects), planner, NOW)
        self.state.set_nomination(
            key, decision.nomination and decision.nomination._replace(is_confirmed=True)
        )
        self.state.record_backfill(decision.backfill)
        return decision

    def _planner(self, body, observed=None):
        observed = observed or ObservedState()
        specs = EffectiveSpecs(states.for_pipeline(loader.parse(body), SETTINGS, observed))
        return Planner(specs, SETTINGS, observed, NOW)


def victims(decision):
    displacements = decision.nomination.displacements if decision.nomination else ()
    return sorted(
        (one.kind, one.pipeline[1] if one.pipeline else next(iter(one.frees))[1][2]) for one in displacements
    )


def placed(decision):
    return [candidate.node for candidate in decision.attempt.placed]


def test_a_victim_is_moved_in_preference_to_stopping_it():
    cluster = Cluster(a=4, b=2)
    cluster.run("a", "dev", 2)
    decision = cluster.decide("prod", 4, priority="high")
    assert victims(decision) == [("Move", "dev")]
    assert [place.node for place in decision.nomination.displacements[0].destination] == ["b"]
    assert (placed(decision), [candidate.node for candidate in decision.trial.placed]) == ([], ["a"])


def test_a_surplus_replica_goes_before_a_whole_pipeline():
    cluster = Cluster(a=3)
    cluster.run("a", "single", 1)
    cluster.run("a", "double", 1, replicas=2, priority="middle")
    assert victims(cluster.decide("prod", 1, priority="high")) == [("Replica", "double")]


def test_a_roles_last_replica_is_never_surplus():
    cluster = Cluster(a=2)
    cluster.run("a", "double", 1, replicas=2)
    assert victims(cluster.decide("prod", 2, priority="high")) == [("Pipeline", "double")]


def test_one_pipeline_on_two_nodes_is_stopped_in_preference_to_two():
    cluster = Cluster(a=4, b=4, c=4, d=4)
    cluster.run("a", "first", 4)
    cluster.run("b", "second", 4)
    cluster.run("cd", "wide", 4, 4)
    assert victims(cluster.decide("prod", 4, 4, priority="high")) == [("Pipeline", "wide")]


def test_the_stages_that_a_victim_has_elsewhere_count_as_its_devices():
    cluster = Cluster(a=2, b=4, c=3)
    cluster.run("ab", "wide", 2, 4)
    cluster.run("c", "narrow", 3)
    assert victims(cluster.decide("prod", 2, priority="high")) == [("Pipeline", "narrow")]


def test_nothing_is_evicted_unless_the_whole_gang_then_fits():
    cluster = Cluster(a=4, b=4)
    cluster.run("a", "dev", 4)
    cluster.run("b", "peer", 4, priority="high")
    assert victims(cluster.decide("prod", 4, 4, priority="high")) == []


@pytest.mark.parametrize("priority", ["low", "patient"])
def test_an_equal_priority_and_a_class_that_never_preempts_only_reserve(priority):
    cluster = Cluster(a=2)
    cluster.run("a", "dev", 1)
    decision = cluster.decide("new", 2, priority=priority)
    assert (victims(decision), decision.nomination.nodes) == ([], {"a"})


def test_two_preemptors_do_not_count_on_the_same_victim():
    cluster = Cluster(a=1, b=1)
    cluster.run("a", "one", 1)
    cluster.run("b", "two", 1)
    both = [victims(cluster.decide(name, 1, priority="high")) for name in ("first", "second")]
    assert sorted(both) == [[("Pipeline", "one")], [("Pipeline", "two")]]


def test_two_preemptors_share_what_one_victim_frees():
    cluster = Cluster(a=2, b=1)
    cluster.run("a", "large", 2)
    cluster.run("b", "other", 1, priority="middle")
    both = [victims(cluster.decide(name, 1, priority="high")) for name in ("first", "second")]
    assert both == [[("Pipeline", "large")], []]


@pytest.mark.parametrize(("overdue_seconds", "expected"), [(0, []), (60, [("Pipeline", "other")])])
def test_a_terminating_pod_is_waited_for_unless_it_is_stuck(overdue_seconds, expected):
    cluster = Cluster(a=1, b=1)
    cluster.run("a", "ending", 1)
    cluster.run("b", "other", 1)
    (pod,) = cluster.pods("ending")
    pod["metadata"]["deletionTimestamp"] = kube.timestamp(NOW - timedelta(seconds=overdue_seconds))
    assert victims(cluster.decide("prod", 1, priority="high")) == expected


@pytest.mark.parametrize(("minutes", "expected"), [(14, []), (16, [("Pipeline", "other")])])
def test_a_grace_period_of_a_day_is_not_waited_for(minutes, expected):
    cluster = Cluster(a=1, b=1)
    cluster.run("a", "ending", 1)
    cluster.run("b", "other", 1)
    (pod,) = cluster.pods("ending")
    end = NOW - timedelta(minutes=minutes) + timedelta(days=1)
    pod["metadata"] |= {"deletionTimestamp": kube.timestamp(end), "deletionGracePeriodSeconds": 86400}
    assert victims(cluster.decide("prod", 1, priority="high")) == expected


def test_other_workloads_pods_are_left_to_kube_scheduler_after_the_confirmation():
    cluster = Cluster(a=1)
    cluster.objects.append(tenant("job", "a", {GPU: 1}))
    first = cluster.decide("prod", 1, priority="high")
    assert (victims(first), placed(first)) == ([("Pod", "job")], [])
    assert placed(cluster.decide("prod", 1, priority="high")) == ["a"]


def test_a_daemon_sets_pod_is_no_victim_and_is_not_waited_for():
    cluster = Cluster(a=1)
    daemon = tenant("daemon", "a", {GPU: 1})
    daemon["metadata"]["ownerReferences"] = [{"kind": "DaemonSet"}]
    cluster.objects.append(daemon)
    assert cluster.decide("prod", 1, priority="high").nomination is None


def test_evictions_are_not_due_before_the_moves_are_over():
    cluster = Cluster(a=4, b=1)
    cluster.run("a", "small", 1)
    cluster.run("a", "large", 3)
    decision = cluster.decide("prod", 4, priority="high")
    assert victims(decision) == [("Move", "small"), ("Pipeline", "large")]
    assert [len(cluster.state.orders_for(("default", name))) for name in ("small", "large")] == [1, 0]


def fragmented(**options):
    cluster = Cluster(a=4, b=4)
    cluster.run("a", "one", 1, **options)
    cluster.run("b", "two", 2, **options)
    return cluster


def test_defragmentation_moves_the_smallest_replica():
    assert victims(fragmented().decide("big", 4)) == [("Move", "one")]


def test_defragmentation_moves_the_fewest_replicas():
    cluster = fragmented()
    cluster.run("a", "three", 1)
    assert victims(cluster.decide("big", 4)) == [("Move", "two")]


@pytest.mark.parametrize("options", [{"movable": False}, {"priority": "high"}])
def test_a_pipeline_that_is_not_movable_or_has_a_higher_priority_stays(options):
    assert victims(fragmented(**options).decide("big", 4)) == []


def test_the_helm_value_turns_moves_off():
    cluster = fragmented()
    cluster.state.defragmentation = Defragmentation(enabled=False)
    assert victims(cluster.decide("big", 4)) == []


@pytest.mark.parametrize(("minutes_ago", "expected"), [(59, []), (61, [("Move", "one")])])
def test_the_hourly_limit_counts_earlier_moves(minutes_ago, expected):
    cluster = fragmented()
    cluster.state.defragmentation = Defragmentation(maxMovesPerHour=1)
    cluster.state.move_times["gone"] = NOW - timedelta(minutes=minutes_ago)
    assert victims(cluster.decide("big", 4)) == expected


def test_a_move_keeps_the_vendor():
    cluster = Cluster(a=2)
    cluster.objects.append(node("n", {NPU: 2}))
    cluster.run("a", "either", 1, on=("cuda", "npu"))
    assert victims(cluster.decide("big", 2)) == []


def test_a_reservation_is_on_the_node_that_is_closest_to_free_and_keeps_later_pipelines_off():
    cluster = fragmented(movable=False)
    assert cluster.decide("big", 4).nomination.nodes == {"a"}
    assert placed(cluster.decide("elsewhere", 2, movable=False)) == ["b"]
    later = cluster.decide("later", 3, movable=False)
    assert (placed(later), later.nomination) == ([], None)


def test_a_higher_priority_takes_reserved_capacity():
    cluster = fragmented(movable=False)
    cluster.decide("big", 4)
    assert placed(cluster.decide("urgent", 3, priority="patient", movable=False)) == ["a"]


def test_a_pipeline_that_could_never_fit_reserves_nothing():
    assert fragmented().decide("huge", 8).nomination is None


def test_a_reservation_of_one_vendor_does_not_keep_another_from_having_one():
    cluster = fragmented(movable=False)
    cluster.objects += [node("n", {NPU: 2}), tenant("job", "n", {NPU: 1})]
    cluster.decide("big", 4, priority="patient")
    assert cluster.decide("other", 2, priority="patient", on=("npu",)).nomination.nodes == {"n"}


def test_movable_pipelines_backfill_four_times_the_reserved_devices_and_no_more():
    cluster = fragmented(movable=False)
    cluster.decide("big", 4)
    assert [placed(cluster.decide(f"small-{index}", 3)) for index in range(6)] == [*[["a"]] * 5, []]


def test_nothing_backfills_a_node_that_it_could_never_leave():
    cluster = Cluster(a=4)
    cluster.run("a", "one", 1)
    cluster.decide("big", 4)
    assert placed(cluster.decide("small", 1)) == []
