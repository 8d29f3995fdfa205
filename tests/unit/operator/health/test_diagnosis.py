"""Why a pod is not ready, for causes that the sandbox cannot produce. tests/e2e covers the others."""

import pytest

from omnistage_api import wiring
from tests.support.objects import GPU, cells, ended, node, pipeline
from tests.support.operator.simulated_cluster import Simulation


def degraded_condition(*statuses):
    simulation = Simulation(
        pipeline(count=1, sizing={0: {"num_replicas": len(statuses)}}), node("a", {GPU: 16})
    )
    simulation.step()
    for pod, status in zip(simulation.observed.pods, statuses, strict=True):
        pod.body["status"] = status
    simulation.step()
    return simulation.conditions["Degraded"]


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
        (ended(wiring.EXIT_STALLED, "voice: No progress in 300 s."), "Stalled", "300 s. If one step"),
        (ended(0), "Healthy", ""),
        (ended(1, ready=True), "Healthy", ""),
    ],
)
def test_a_termination_is_explained(status, reason, words):
    found = degraded_condition(status)
    assert found.reason == reason
    assert words in found.message
    assert len(found.message) < 600


@pytest.mark.parametrize(("status", "words"), [(1, "status 1. KeyError."), (0, "status 0.")])
def test_a_crash_loop_shows_its_cause_and_is_left_to_the_kubelet_s_back_off(status, words):
    looping = ended(status, "KeyError")
    looping["containerStatuses"][0] |= {
        "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "restartCount": 4,
    }
    message = degraded_condition(looping).message
    assert words in message
    assert message.endswith("crash loop, with a growing backoff (restarts: 4).")


@pytest.mark.parametrize("manifest", [pipeline(), cells()], ids=["native", "cells"])
def test_secrets_in_a_termination_message_reach_neither_status_nor_events(manifest):
    secrets = ["hf_" + "a1B" * 12, "sk-0123456789abcdefgh", "hunter2"]
    log = "401 for {} with Bearer {} at https://me:{}@proxy.test/".format(*secrets)
    simulation = Simulation(manifest, node("a", {GPU: 2}))
    simulation.sick = lambda pod: ended(1, f"{log}{wiring.LOG_MARK}{log}", finishedAt="2030-01-01T00:00:00Z")
    for _ in range(3):
        simulation.step()
        simulation.start()
    said = repr([simulation.server.status, simulation.server.events])
    assert "401 for hf_*** with Bearer *** at https://***@proxy.test" in said
    assert not any(secret in said for secret in secrets)


def test_many_issues_of_one_kind_do_not_hide_another():
    message = degraded_condition(*[ended(1)] * 8, ended(137, reason="OOMKilled")).message
    assert "was OOMKilled" in message
    assert message.endswith("And 3 more.")


def test_an_image_that_cannot_be_pulled_names_its_helm_value():
    container = {
        "name": "stage",
        "image": "x",
        "ready": False,
        "state": {"waiting": {"reason": "ErrImagePull"}},
    }
    assert (
        "the Helm value images.runtime.cuda."
        in degraded_condition({"containerStatuses": [container]}).message
    )
