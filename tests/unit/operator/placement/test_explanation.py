"""The messages that say why a stage does not fit."""

from tests.support.objects import GPU, NPU, gpus, node, pipeline, tenant
from tests.support.operator.simulated_cluster import nodes_of, plan
from tests.support.placement.scenarios import FLEET, plan_one_stage


def test_the_reason_names_the_cause_for_each_node_and_a_remedy():
    cluster = [
        gpus("h100-a", "H100", 8),
        tenant("t", "h100-a", {GPU: 5}),
        gpus("h100-b", "H100", 8, unschedulable=True),
        gpus("l4-a", "L4", 8),
        node("ascend-a", {NPU: 8}),
    ]
    result = plan_one_stage(*cluster, entry={"minMemory": "80GB"}, sizing={0: {"tensor_parallel_size": 4}})
    assert result.reasons == [
        "thinker needs 4 \N{MULTIPLICATION SIGN} cuda of at least 80 GB on one node. h100-a has 3 free. "
        "l4-a has 24 GB cards. h100-b is cordoned. With npu allowed it would fit on ascend-a."
    ]


def test_a_reason_stays_short_in_a_large_cluster():
    (reason,) = plan_one_stage(
        *(gpus(f"n{n:03}", "L4", 8) for n in range(200)), entry={"products": ["H100"]}
    ).reasons
    assert reason.endswith("n000 has L4 cards, like n001, n002 and 197 more.")


def test_a_node_with_malformed_labels_is_named_and_does_not_affect_others():
    odd, wanted = (
        gpus("odd", "H100", 1, {f"{GPU}.memory": "lots", f"{GPU}.product": "?"}),
        {"minMemory": "80GB"},
    )
    assert "odd has the unreadable label" in plan_one_stage(odd, entry=wanted).reasons[0]
    assert nodes_of(plan_one_stage(odd, *FLEET, entry=wanted)) == {"thinker": "h100"}


def test_a_hint_names_the_stage_that_blocks_another_platform():
    manifest = pipeline(
        on=["cuda", "npu"], stages=[{"name": "voice", "accelerators": [{"platform": "cuda"}]}]
    )
    assert "With npu allowed for voice it would fit on a." in plan(manifest, node("a", {NPU: 2})).reasons[0]
