"""When a pinned pod counts as rejected, and for how long its node is avoided, on virtual time."""

from datetime import timedelta

from omnistage_operator import names
from omnistage_operator.health import node_rejections
from omnistage_operator.observed import ObservedPod, ObservedReplica
from tests.support.operator.simulated_cluster import NOW

COMPLAINT = "0/3 nodes are available: 1 Insufficient cpu. preemption: not helpful."
STUCK = {"conditions": [{"type": "PodScheduled", "reason": "Unschedulable", "message": COMPLAINT}]}
LATER = NOW + node_rejections.UNSCHEDULABLE_TIMEOUT


def pod(node, status, **metadata):
    annotations = {names.STAGE: "thinker", names.NODE: node}
    only = ObservedPod(
        {"metadata": {"name": "p", "uid": node, "annotations": annotations} | metadata, "status": status}
    )
    return ObservedReplica("p", [only])


def test_the_scheduler_gets_time_for_another_try():
    pods = [pod("a", STUCK)]
    first = node_rejections.review(pods, [], {}, NOW)
    assert (
        node_rejections.review(pods, [], first.unschedulable_since, LATER - timedelta(seconds=1)).rejected
        == {}
    )
    review = node_rejections.review(pods, [], first.unschedulable_since, LATER)
    assert list(review.rejected) == pods
    assert review.rejections[0].message == "0/3 nodes are available: 1 Insufficient cpu."


def test_a_pod_that_waits_for_another_to_terminate_is_not_rejected():
    draining = pod("a", {}, deletionTimestamp=NOW.isoformat())
    assert node_rejections.review([pod("a", STUCK), draining], [], {"a": NOW}, LATER) == ({}, [], {})
    assert (
        node_rejections.review([pod("a", STUCK | {"nominatedNodeName": "a"})], [], {"a": NOW}, LATER).rejected
        == {}
    )


def test_a_kubelet_s_rejection_counts_at_once_and_renews_earlier_ones():
    rejected = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": "no healthy devices"}
    first = node_rejections.review([pod("a", rejected)], [], {}, NOW).rejections
    assert first[0].message == "UnexpectedAdmissionError: no healthy devices."
    both = node_rejections.review([pod("b", rejected)], first, {}, LATER).rejections
    assert [
        rejection.node
        for rejection in node_rejections.review([], both, {}, NOW + node_rejections.AVOID_NODE_FOR).rejections
    ] == [
        "a",
        "b",
    ]
    assert node_rejections.review([], both, {}, LATER + node_rejections.AVOID_NODE_FOR).rejections == []


def test_a_pod_that_will_never_leave_a_lost_node_does_not_hold_up_its_successor():
    pods = [pod("a", STUCK), pod("a", {}, uid="old", deletionTimestamp=NOW.isoformat())]
    assert [*node_rejections.review(pods, [], {"a": NOW}, NOW + timedelta(minutes=1)).rejected] == pods[:1]
