"""Placement obeys taints, node selectors, node affinity and resource requests."""

import pytest

from tests.support.objects import GPU, node, pipeline, taint
from tests.support.operator.simulated_cluster import plan


def with_pod(**spec):
    return pipeline(count=1, podTemplate={"spec": spec})


def affinity(*rules):
    terms = [
        {"matchExpressions": [{"key": key, "operator": op, "values": values}]} for key, op, values in rules
    ]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


TEAM = [taint("team", value="a")]


@pytest.mark.parametrize(
    ("manifest", "options", "cause"),
    [
        (with_pod(), {"unschedulable": True}, "cordoned"),
        (with_pod(), {"ready": False}, "not ready"),
        (with_pod(), {"taints": TEAM}, "a has the taint team."),
        (with_pod(), {"taints": [taint("team", "PreferNoSchedule"), taint(GPU, value="present")]}, None),
        (with_pod(), {"taints": [taint(GPU, "NoExecute")]}, "the taint nvidia.com/gpu"),
        (with_pod(tolerations=[{"key": "team", "value": "a"}]), {"taints": TEAM}, None),
        (with_pod(tolerations=[{"key": "team", "value": "b"}]), {"taints": TEAM}, "the taint team"),
        (with_pod(tolerations=[{"operator": "Exists"}]), {"taints": TEAM}, None),
        (with_pod(nodeSelector={"size": "8"}), {}, None),
        (with_pod(nodeSelector={"size": "4"}), {}, "lacks the label size=4"),
        (with_pod(affinity=affinity(("size", "Lt", ["8"]))), {}, "outside the node affinity"),
        (with_pod(affinity=affinity(("size", "In", ["1"]), ("size", "Gt", ["7"]))), {}, None),
        (with_pod(affinity=affinity(("zone", "NotIn", ["a"]))), {}, None),
        (
            with_pod(containers=[{"name": "more", "resources": {"limits": {"memory": "65Gi"}}}]),
            {},
            "less than 67Gi of memory",
        ),
    ],
)
def test_constraints(manifest, options, cause):
    result = plan(manifest, node("a", {GPU: 1}, {"size": "8"}, **options))
    assert result.placed == (cause is None)
    assert cause is None or cause in result.reasons[0]
