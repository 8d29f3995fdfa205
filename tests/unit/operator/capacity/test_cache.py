"""Which devices count as free, given other pods and DRA claims."""

import pytest

from tests.support.objects import GPU, catalogued, dra_slice, gpus, node, pipeline, tenant
from tests.support.operator.simulated_cluster import nodes_of, plan
from tests.support.placement.scenarios import one_stage


@pytest.mark.parametrize(("phase", "fits"), [("Running", False), ("Pending", False), ("Succeeded", True)])
def test_other_pods_hold_devices_until_they_end(phase, fits):
    assert plan(pipeline(count=1), node("a", {GPU: 1}), tenant("t", "a", {GPU: 1}, phase)).placed == fits


def plugin_and_dra_node(name, cards):
    return gpus(name, "H100", cards), dra_slice(name, *["H100"] * cards)


def allocated(pool, count, claim=None):
    results = [{"driver": "gpu.nvidia.com", "pool": pool, "device": f"gpu-{n}"} for n in range(count)]
    claim = claim or {"kind": "ResourceClaim", "metadata": {"name": "training"}, "spec": {}}
    return claim | {"status": {"allocation": {"devices": {"results": results}}}}


def test_cards_that_a_claim_has_are_not_free_through_the_plugin():
    omni = catalogued("qwen3_omni_moe", "Qwen/Qwen3-Omni-30B-A3B-Instruct")
    cluster = *plugin_and_dra_node("busy", 2), allocated("busy", 2)
    assert "busy has 0 free" in plan(omni, *cluster).reasons[0]
    assert set(nodes_of(plan(omni, *cluster, *plugin_and_dra_node("idle", 2))).values()) == {"idle"}


def test_a_plugin_that_may_hand_out_a_claimed_card_is_the_last_choice():
    cluster = *plugin_and_dra_node("busy", 2), allocated("busy", 1)
    elsewhere = plan(one_stage(weights="1GB"), *cluster, *plugin_and_dra_node("idle", 8))
    assert (nodes_of(elsewhere), elsewhere.warnings) == ({"thinker": "idle"}, [])
    (warning,) = plan(one_stage(weights="1GB"), *cluster).warnings
    assert warning.startswith("busy hands out the same devices through a device plugin and through DRA")


def test_a_stage_s_own_claim_still_counts_once_its_node_gains_a_plugin():
    first = plan(one_stage("first"), node("a"), dra_slice("a", "H100"))
    (claim,) = (body for body in first.objects if body["kind"] == "ResourceClaim")
    assert (
        "a has 0 free" in plan(one_stage(), *plugin_and_dra_node("a", 1), allocated("a", 1, claim)).reasons[0]
    )
