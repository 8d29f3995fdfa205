"""Causes that the sandbox cannot produce on demand. tests/e2e has the kubelet's own words for the others."""

import pytest

from omnistage_api import wiring
from tests.objects import GPU, ended, node, pipeline
from tests.operator.world import World


def findings(*statuses):
    world = World(pipeline(count=1, sizing={0: {"num_replicas": len(statuses)}}), node("a", {GPU: 16}))
    world.step()
    for pod, status in zip(world.seen.pods, statuses, strict=True):
        pod.body["status"] = status
    world.step()
    return world.findings["Degraded"]


@pytest.mark.parametrize(
    ("status", "reason", "words"),
    [
        (ended(1, "thinker: OutOfMemoryError: CUDA out of memory."), "OutOfMemory", "gpu_memory_utilization"),
        (ended(137, "thinker: It was killed by SIGKILL."), "OutOfMemory", "most likely"),
        (ended(137), "PodFailed", "status 137"),
        (ended(1, "log\n" * 900 + "the last line"), "PodFailed", "log the last line. See `kubectl logs"),
        (ended(1, f"dit: KeyError: {'x' * 900}{wiring.LOG_MARK}a line"), "PodFailed", "1. dit: KeyError"),
        (ended(1), "PodFailed", "-c stage --previous"),
        (ended(78, "It has vLLM-Omni 0.28.0."), "ImageMismatch", "does not suit the plan. It has"),
        (ended(0), "Healthy", ""),
        (ended(1, ready=True), "Healthy", ""),
    ],
)
def test_an_ending_is_explained(status, reason, words):
    found = findings(status)
    assert found.reason == reason
    assert words in found.message
    assert len(found.message) < 600


def test_many_troubles_of_one_kind_do_not_hide_another():
    message = findings(*[ended(1)] * 8, ended(137, reason="OOMKilled")).message
    assert "was OOMKilled" in message
    assert message.endswith("And 3 more.")


def test_an_image_that_cannot_be_pulled_names_its_helm_value():
    container = {
        "name": "stage",
        "image": "x",
        "ready": False,
        "state": {"waiting": {"reason": "ErrImagePull"}},
    }
    assert "the Helm value images.runtime.cuda." in findings({"containerStatuses": [container]}).message
