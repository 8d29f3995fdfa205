"""What the operator records and replaces when a member of a cell fails, on virtual time."""

from datetime import timedelta

import pytest

from omnistage_api import wiring
from omnistage_operator import kube
from omnistage_operator.health import cell_failures
from tests.support.objects import GPU, catalogued, cells, ended, node
from tests.support.operator.simulated_cluster import Simulation

pytestmark = pytest.mark.processes

CRASH = f"code2wav: RuntimeError: boom{wiring.LOG_MARK}loading\nRuntimeError: boom"
REPLACED = ["-qwen3_tts@a", "-code2wav@b", "+qwen3_tts@a", "+code2wav@b"]


@pytest.fixture
def simulation():
    simulation = Simulation(cells(), node("a", {GPU: 1}), node("b", {GPU: 1}))
    simulation.settle()
    return simulation


def exits(simulation, index, status, message=""):
    pod = simulation.observed.pods[index]
    pod.body["status"] = ended(status, message, finishedAt=kube.timestamp(simulation.now))
    return pod


def starting(simulation, index, **state):
    """A member on its first start."""
    container = {"name": "stage", "image": "any", "ready": False, "started": False}
    simulation.observed.pods[index].body["status"] = {"containerStatuses": [container | {"state": state}]}


def recovers(simulation, ready=True):
    """Every member has passed its start-up probe again. Its last exit stays in its status."""
    for pod in simulation.observed.pods:
        containers = [c | {"started": True, "ready": ready} for c in pod.status.get("containerStatuses", [])]
        conditions = [{"type": "Ready", "status": str(ready), "lastTransitionTime": "2031-01-01T00:00:00Z"}]
        pod.body["status"] = {"containerStatuses": containers, "conditions": conditions}


def lone():
    simulation = Simulation(catalogued("qwen3_tts", "any"), node("a", {GPU: 1}), node("b", {GPU: 1}))
    simulation.settle()
    return simulation


def test_the_evidence_is_kept_before_the_cell_is_replaced(simulation):
    exits(simulation, 0, wiring.EXIT_CELL_BROKEN, "code2wav has gone.")
    worker = exits(simulation, 1, 1, CRASH)
    assert simulation.step() == []
    (failure,) = simulation.failures
    assert (failure.pod, failure.node, failure.exit_code) == (worker.name, "b", 1)
    assert failure.log == "loading\nRuntimeError: boom"
    assert failure.message.endswith("status 1. code2wav: RuntimeError: boom. See status.failures.")

    assert simulation.step() == REPLACED
    simulation.finish_deleting()
    simulation.step()
    assert simulation.conditions["Ready"] == (False, "PodFailed", failure.message)
    assert simulation.settle() == []
    assert (simulation.reason("Degraded"), simulation.failures) == ("Healthy", [failure])


def test_only_the_failed_one_of_two_cells_is_replaced():
    simulation = Simulation(cells(replicas=2), node("a", {GPU: 2}), node("b", {GPU: 2}))
    simulation.settle()
    exits(simulation, 2, 137)
    assert simulation.step() + simulation.step() == [
        "-qwen3_tts@b",
        "-code2wav@b",
        "+qwen3_tts@b",
        "+code2wav@b",
    ]
    assert simulation.reason("Ready") == "Serving"


@pytest.mark.parametrize("reported", [True, False])
def test_the_member_at_fault_gets_time_to_be_reported(simulation, reported):
    head = exits(simulation, 0, wiring.EXIT_CELL_BROKEN, "code2wav fell silent.")
    assert (simulation.step(), simulation.failures) == ([], [])
    blamed = exits(simulation, 1, 1, CRASH) if reported else head
    simulation.wait(0 if reported else cell_failures.REPORT_TIMEOUT.seconds)
    assert [failure.pod for failure in simulation.failures] == [blamed.name]


def test_a_cell_that_keeps_failing_is_replaced_ever_more_slowly(simulation):
    for delay in (0, 10, 40, 120, 300, 300):
        exits(simulation, 1, 1)
        assert simulation.step() == []
        assert not delay or simulation.wait(delay - 1) == []
        assert simulation.wait(min(delay, 1)) == REPLACED
        simulation.finish_deleting()
    assert len(simulation.failures) == 5


def test_a_cell_that_has_formed_again_by_itself_is_left_alone(simulation):
    exits(simulation, 1, 1, CRASH)
    recovers(simulation)
    assert (simulation.step() + simulation.step(), simulation.failures) == ([], [])


def test_a_restarted_head_counts_even_if_its_workers_have_not_noticed(simulation):
    exits(simulation, 0, 0)
    assert simulation.step() + simulation.step() == REPLACED


def test_a_deleted_member_takes_its_cell_with_it(simulation):
    simulation.delete(simulation.observed.pods[1].body)
    assert simulation.step() == ["-qwen3_tts@a", "+qwen3_tts@a", "+code2wav@b"]
    assert [(failure.reason, failure.node) for failure in simulation.failures] == [("PodDeleted", "b")]


def test_a_cell_on_a_lost_node_is_placed_elsewhere(simulation):
    simulation.objects[1:] = [node("b", {GPU: 1}, ready=False), node("c", {GPU: 1})]
    assert simulation.step() + simulation.step() == ["+qwen3_tts@a", "+code2wav@c", *REPLACED[:2]]
    assert [(failure.reason, failure.node) for failure in simulation.failures] == [("NodeLost", "b")]


def test_a_lone_pod_restarts_in_place_and_its_latest_failure_is_kept():
    simulation = lone()
    exits(simulation, 0, 1, CRASH)
    assert simulation.step() + simulation.wait(600) == []
    exits(simulation, 0, wiring.EXIT_WRONG_IMAGE, "It has 0.28.")
    assert simulation.step() == []
    assert [(failure.reason, failure.replace_at) for failure in simulation.failures] == [
        ("ImageMismatch", None)
    ]
    assert simulation.conditions["Degraded"].message == simulation.failures[0].message


def test_a_lone_pod_that_once_crashed_is_still_moved_off_a_lost_node():
    simulation = lone()
    exits(simulation, 0, 1, CRASH)
    simulation.step()
    recovers(simulation)
    simulation.objects[0] = node("a", {GPU: 1}, ready=False)
    assert simulation.wait(600) + simulation.step() == ["+qwen3_tts@b", "-qwen3_tts@a"]
    assert [failure.reason for failure in simulation.failures] == ["PodFailed", "NodeLost"]


def test_the_eviction_of_a_lone_pod_is_kept():
    simulation = lone()
    words = "The node was low on resource: ephemeral-storage"
    simulation.observed.pods[0].body["status"] = {"phase": "Failed", "reason": "Evicted", "message": words}
    simulation.step()
    assert [words in failure.message for failure in simulation.failures] == [True]


def test_a_preempted_member_says_so(simulation):
    worker = simulation.observed.pods[1].body
    worker["status"] = {"conditions": [{"type": "DisruptionTarget", "message": "preempting to accommodate"}]}
    simulation.delete(worker)
    simulation.step()
    assert simulation.failures[0].message.endswith("was deleted. preempting to accommodate.")


def test_an_old_exit_does_not_count_when_a_serving_cell_misses_a_probe(simulation):
    exits(simulation, 1, 1, CRASH)
    simulation.step()
    recovers(simulation)
    assert (simulation.wait(600), simulation.failures[0].replace_at) == ([], None)
    recovers(simulation, ready=False)
    assert simulation.step() + simulation.step() == []


def test_a_second_failure_of_the_same_pods_is_recorded_before_they_go(simulation):
    exits(simulation, 0, 1, "The first.")
    simulation.step()
    recovers(simulation)
    simulation.wait(7200)
    exits(simulation, 0, wiring.EXIT_CELL_BROKEN)
    assert simulation.step() == []
    worker = exits(simulation, 1, 1, CRASH)
    assert (simulation.step(), [failure.pod for failure in simulation.failures]) == ([], [worker.name])
    assert simulation.step() == REPLACED


def test_the_first_to_exit_is_blamed(simulation):
    worker = exits(simulation, 1, 1, CRASH)
    simulation.now += timedelta(seconds=2)
    exits(simulation, 0, 1, "Its worker has gone.")
    simulation.step()
    assert [failure.pod for failure in simulation.failures] == [worker.name]


def test_many_failed_cells_are_each_recorded_once_and_all_replaced():
    simulation = Simulation(cells(replicas=7), node("a", {GPU: 14}))
    simulation.settle()
    for _ in range(2):
        for index in range(1, 14, 2):
            exits(simulation, index, 1, CRASH)
        simulation.step()
        recorded = simulation.failures
        assert [bool(failure.log) for failure in recorded] == [False] * 2 + [True] * 5
        assert simulation.wait(300).count("-code2wav@a") == 7
        assert simulation.failures == recorded
        simulation.finish_deleting()
        simulation.step()
        assert len(simulation.failures) == 5


def test_downloads_outlive_a_start_up_timeout(simulation):
    for index in (0, 1):
        exits(simulation, index, wiring.EXIT_STOPPED_EARLY)
    assert simulation.step() + simulation.wait(600) == []
    assert [(failure.reason, failure.replace_at) for failure in simulation.failures] == [
        ("StartupTimeout", None)
    ]


@pytest.mark.parametrize("formed", [True, False])
def test_the_head_s_download_outlives_an_exit_before_the_cell_has_formed(simulation, formed):
    starting(simulation, 0, running={})
    exits(simulation, 1, 1, "The connection was reset.")
    assert simulation.step() == []
    if formed:
        exits(simulation, 0, wiring.EXIT_CELL_BROKEN)
    assert simulation.wait(cell_failures.REPORT_TIMEOUT.seconds) + simulation.wait(600) == (
        REPLACED if formed else []
    )
    assert [failure.exit_code for failure in simulation.failures] == [1]


def test_a_head_that_timed_out_does_not_hide_the_root_cause(simulation):
    exits(simulation, 0, wiring.EXIT_STOPPED_EARLY)
    starting(simulation, 1, waiting={"reason": "ImagePullBackOff"})
    simulation.wait(60)
    assert simulation.reason("Ready") == "ImageUnavailable"


def test_a_past_failure_does_not_hide_the_new_cell_s_issue(simulation):
    simulation.delete(simulation.observed.pods[1].body)
    simulation.step()
    simulation.finish_deleting()
    starting(simulation, 1, waiting={"reason": "ImagePullBackOff"})
    simulation.step()
    assert simulation.reason("Ready") == "ImageUnavailable"


def test_a_cell_of_the_old_revision_is_replaced_while_the_new_one_waits(simulation):
    simulation.manifest = cells(servedModelName="other", placement={"accelerators": [{"platform": "npu"}]})
    assert simulation.step() == []
    exits(simulation, 1, 1, CRASH)
    assert simulation.step() + simulation.step() == REPLACED
    assert {pod.revision for pod in simulation.observed.pods} == {simulation.served}


def test_a_changed_spec_starts_with_no_back_off(simulation):
    for replicas in (1, 2):
        simulation.edit(gateway={"replicas": replicas})
        exits(simulation, 1, 1, CRASH)
        assert simulation.step() + simulation.step() == REPLACED
        simulation.finish_deleting()
