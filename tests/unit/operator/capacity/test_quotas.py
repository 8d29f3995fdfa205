"""Placement stays within ResourceQuotas."""

import pytest

from tests.support.objects import GPU, NPU, node, pipeline
from tests.support.operator.simulated_cluster import REPLACE, Simulation, plan
from tests.support.placement.scenarios import FLEET, quota

GOLD = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["gold"]}]}


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        (quota({f"requests.{GPU}": 4}, {f"requests.{GPU}": 2}), None),
        (quota({f"requests.{GPU}": 4}, {f"requests.{GPU}": 3}), "team has 0 requests.nvidia.com/gpu left"),
        (quota({"pods": 2}), "0 pods left, of the 1 needed"),
        (quota({"memory": "2Gi"}), "1.562Gi requests.memory left, of the 2Gi needed"),
        (quota({"pods": 0}, scopeSelector=GOLD), None),
        (quota({"pods": 0}, scopes=["NotTerminating"]), "0 pods left"),
        (quota({"pods": 0}) | {"metadata": {"name": "team", "namespace": "other"}}, None),
    ],
)
def test_the_whole_pipeline_and_its_gateway_must_be_within_quota(limit, words):
    stages = [{"name": "voice", "resources": {"requests": {"memory": "1Gi"}}}]
    result = plan(pipeline(stages=stages), *FLEET, limit)
    assert result.placed == (words is None)
    assert words is None or words in result.reasons[0]


def test_a_quota_on_one_vendor_sends_a_stage_to_another():
    cluster = [*FLEET, node("ascend", {NPU: 8}), quota({f"requests.{GPU}": 1})]
    assert [pod.platform for pod in plan(pipeline(on=["cuda", "npu"]), *cluster).pods] == ["cuda", "npu"]


def test_with_the_quota_used_up_a_pod_is_deleted_before_its_successor_is_created():
    simulation = Simulation(pipeline(count=1), *FLEET, quota({f"requests.{GPU}": 1}))
    simulation.settle()
    simulation.objects[-1]["status"]["used"] = {f"requests.{GPU}": 1}
    simulation.manifest = pipeline(count=1, sizing={0: {"max_num_seqs": 4}}, rollout=REPLACE)
    assert (simulation.step(), simulation.step()) == (["-thinker@l4"], [])
    simulation.finish_deleting()
    simulation.objects[-1]["status"]["used"] = {}
    assert simulation.step() == ["+thinker@l4"]
