"""The other scenarios' cells run a double. This one runs vLLM-Omni itself, which takes a minute to start."""

import pytest

from tests.support.e2e import traffic, workloads
from tests.support.kube import uid

pytestmark = [pytest.mark.nodes, pytest.mark.chaos]


def test_a_node_drain_under_real_vllm_omni(space, counts):
    space.patience = 600
    with (
        workloads.served(space, workloads.qwen3_tts("PerStage")) as (served,),
        traffic.streaming(served, 1) as results,
    ):
        before = served.pods()
        node = before[-1]["spec"]["nodeName"]
        try:
            space.cluster.kubectl("drain", node, "--delete-emptydir-data", "--timeout=600s")
            served.settle()
        finally:
            space.cluster.kubectl("uncordon", node)
    counts.streams(results)
    counts.require(
        "members of the old cell left", len({*map(uid, before)} & {*map(uid, served.pods())}), most=0
    )
