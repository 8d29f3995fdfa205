"""What becomes of a cell when one of its members fails, on virtual time."""

from datetime import timedelta

import pytest

from omnistage_api import wiring
from omnistage_operator import kube
from omnistage_operator.health import cell_failures
from tests.support.objects import GPU, catalogued, cells, ended, node
from tests.support.operator.world import World

pytestmark = pytest.mark.processes

CRASH = f"code2wav: RuntimeError: boom{wiring.LOG_MARK}loading\nRuntimeError: boom"
REPLACED = ["-qwen3_tts@a", "-code2wav@b", "+qwen3_tts@a", "+code2wav@b"]


@pytest.fixture
def world():
    world = World(cells(), node("a", {GPU: 1}), node("b", {GPU: 1}))
    world.settle()
    return world


def exits(world, index, status, message=""):
    pod = world.seen.pods[index]
    pod.body["status"] = ended(status, message, finishedAt=kube.timestamp(world.now))
    return pod


def starting(world, index, **state):
    """A member on its first start."""
    container = {"name": "stage", "image": "any", "ready": False, "started": False}
    world.seen.pods[index].body["status"] = {"containerStatuses": [container | {"state": state}]}


def recovers(world, ready=True):
    """Every member has passed its start-up probe again. Its last exit stays in its status."""
    for pod in world.seen.pods:
        containers = [c | {"started": True, "ready": ready} for c in pod.status.get("containerStatuses", [])]
        conditions = [{"type": "Ready", "status": str(ready), "lastTransitionTime": "2031-01-01T00:00:00Z"}]
        pod.body["status"] = {"containerStatuses": containers, "conditions": conditions}


def lone():
    world = World(catalogued("qwen3_tts", "any"), node("a", {GPU: 1}), node("b", {GPU: 1}))
    world.settle()
    return world


def test_the_evidence_is_kept_before_the_cell_is_replaced(world):
    exits(world, 0, wiring.EXIT_CELL_BROKEN, "code2wav has gone.")
    worker = exits(world, 1, 1, CRASH)
    assert world.step() == []
    (failure,) = world.failures
    assert (failure.pod, failure.node, failure.exit_code) == (worker.name, "b", 1)
    assert failure.log == "loading\nRuntimeError: boom"
    assert failure.message.endswith("status 1. code2wav: RuntimeError: boom. See status.failures.")

    assert world.step() == REPLACED
    world.finish_deleting()
    world.step()
    assert world.findings["Ready"] == (False, "PodFailed", failure.message)
    assert world.settle() == []
    assert (world.reason("Degraded"), world.failures) == ("Healthy", [failure])


def test_only_the_failed_one_of_two_cells_is_replaced():
    world = World(cells(replicas=2), node("a", {GPU: 2}), node("b", {GPU: 2}))
    world.settle()
    exits(world, 2, 137)
    assert world.step() + world.step() == ["-qwen3_tts@b", "-code2wav@b", "+qwen3_tts@b", "+code2wav@b"]
    assert world.reason("Ready") == "Serving"


@pytest.mark.parametrize("reported", [True, False])
def test_the_member_at_fault_gets_time_to_be_reported(world, reported):
    head = exits(world, 0, wiring.EXIT_CELL_BROKEN, "code2wav fell silent.")
    assert (world.step(), world.failures) == ([], [])
    blamed = exits(world, 1, 1, CRASH) if reported else head
    world.wait(0 if reported else cell_failures.REPORT_TIMEOUT.seconds)
    assert [each.pod for each in world.failures] == [blamed.name]


def test_a_cell_that_keeps_failing_is_replaced_ever_more_slowly(world):
    for delay in (0, 10, 40, 120, 300, 300):
        exits(world, 1, 1)
        assert world.step() == []
        assert not delay or world.wait(delay - 1) == []
        assert world.wait(min(delay, 1)) == REPLACED
        world.finish_deleting()
    assert len(world.failures) == 5


def test_a_cell_that_has_formed_again_by_itself_is_left_alone(world):
    exits(world, 1, 1, CRASH)
    recovers(world)
    assert (world.step() + world.step(), world.failures) == ([], [])


def test_a_restarted_head_counts_even_if_its_workers_have_not_noticed(world):
    exits(world, 0, 0)
    assert world.step() + world.step() == REPLACED


def test_a_deleted_member_takes_its_cell_with_it(world):
    world.delete(world.seen.pods[1].body)
    assert world.step() == ["-qwen3_tts@a", "+qwen3_tts@a", "+code2wav@b"]
    assert [(each.reason, each.node) for each in world.failures] == [("PodDeleted", "b")]


def test_a_cell_on_a_lost_node_is_placed_elsewhere(world):
    world.objects[1:] = [node("b", {GPU: 1}, ready=False), node("c", {GPU: 1})]
    assert world.step() + world.step() == ["+qwen3_tts@a", "+code2wav@c", *REPLACED[:2]]
    assert [(each.reason, each.node) for each in world.failures] == [("NodeLost", "b")]


def test_a_lone_pod_restarts_in_place_and_its_latest_failure_is_kept():
    world = lone()
    exits(world, 0, 1, CRASH)
    assert world.step() + world.wait(600) == []
    exits(world, 0, wiring.EXIT_WRONG_IMAGE, "It has 0.28.")
    assert world.step() == []
    assert [(each.reason, each.replace_at) for each in world.failures] == [("ImageMismatch", None)]
    assert world.findings["Degraded"].message == world.failures[0].message


def test_a_lone_pod_that_once_crashed_is_still_moved_off_a_lost_node():
    world = lone()
    exits(world, 0, 1, CRASH)
    world.step()
    recovers(world)
    world.objects[0] = node("a", {GPU: 1}, ready=False)
    assert world.wait(600) + world.step() == ["+qwen3_tts@b", "-qwen3_tts@a"]
    assert [each.reason for each in world.failures] == ["PodFailed", "NodeLost"]


def test_the_eviction_of_a_lone_pod_is_kept():
    world = lone()
    words = "The node was low on resource: ephemeral-storage"
    world.seen.pods[0].body["status"] = {"phase": "Failed", "reason": "Evicted", "message": words}
    world.step()
    assert [words in each.message for each in world.failures] == [True]


def test_a_preempted_member_says_so(world):
    worker = world.seen.pods[1].body
    worker["status"] = {"conditions": [{"type": "DisruptionTarget", "message": "preempting to accommodate"}]}
    world.delete(worker)
    world.step()
    assert world.failures[0].message.endswith("was deleted. preempting to accommodate.")


def test_an_old_exit_does_not_count_when_a_serving_cell_misses_a_probe(world):
    exits(world, 1, 1, CRASH)
    world.step()
    recovers(world)
    assert (world.wait(600), world.failures[0].replace_at) == ([], None)
    recovers(world, ready=False)
    assert world.step() + world.step() == []


def test_a_second_failure_of_the_same_pods_is_recorded_before_they_go(world):
    exits(world, 0, 1, "The first.")
    world.step()
    recovers(world)
    world.wait(7200)
    exits(world, 0, wiring.EXIT_CELL_BROKEN)
    assert world.step() == []
    worker = exits(world, 1, 1, CRASH)
    assert (world.step(), [each.pod for each in world.failures]) == ([], [worker.name])
    assert world.step() == REPLACED


def test_the_first_to_exit_is_blamed(world):
    worker = exits(world, 1, 1, CRASH)
    world.now += timedelta(seconds=2)
    exits(world, 0, 1, "Its worker has gone.")
    world.step()
    assert [each.pod for each in world.failures] == [worker.name]


def test_many_failed_cells_are_each_recorded_once_and_all_replaced():
    world = World(cells(replicas=7), node("a", {GPU: 14}))
    world.settle()
    for _ in range(2):
        for index in range(1, 14, 2):
            exits(world, index, 1, CRASH)
        world.step()
        recorded = world.failures
        assert [bool(each.log) for each in recorded] == [False] * 2 + [True] * 5
        assert world.wait(300).count("-code2wav@a") == 7
        assert world.failures == recorded
        world.finish_deleting()
        world.step()
        assert len(world.failures) == 5


def test_downloads_outlive_a_start_up_timeout(world):
    for index in (0, 1):
        exits(world, index, wiring.EXIT_STOPPED_EARLY)
    assert world.step() + world.wait(600) == []
    assert [(each.reason, each.replace_at) for each in world.failures] == [("StartupTimeout", None)]


@pytest.mark.parametrize("formed", [True, False])
def test_the_head_s_download_outlives_an_exit_before_the_cell_has_formed(world, formed):
    starting(world, 0, running={})
    exits(world, 1, 1, "The connection was reset.")
    assert world.step() == []
    if formed:
        exits(world, 0, wiring.EXIT_CELL_BROKEN)
    assert world.wait(cell_failures.REPORT_TIMEOUT.seconds) + world.wait(600) == (REPLACED if formed else [])
    assert [each.exit_code for each in world.failures] == [1]


def test_a_head_that_waited_in_vain_does_not_hide_why(world):
    exits(world, 0, wiring.EXIT_STOPPED_EARLY)
    starting(world, 1, waiting={"reason": "ImagePullBackOff"})
    world.wait(60)
    assert world.reason("Ready") == "ImageUnavailable"


def test_a_past_failure_does_not_hide_what_ails_the_new_cell(world):
    world.delete(world.seen.pods[1].body)
    world.step()
    world.finish_deleting()
    starting(world, 1, waiting={"reason": "ImagePullBackOff"})
    world.step()
    assert world.reason("Ready") == "ImageUnavailable"


def test_a_cell_of_the_old_revision_is_replaced_while_the_new_one_waits(world):
    world.manifest = cells(servedModelName="other", placement={"accelerators": [{"platform": "npu"}]})
    assert world.step() == []
    exits(world, 1, 1, CRASH)
    assert world.step() + world.step() == REPLACED
    assert {pod.revision for pod in world.seen.pods} == {world.served}


def test_a_changed_spec_starts_with_no_back_off(world):
    for replicas in (1, 2):
        world.edit(gateway={"replicas": replicas})
        exits(world, 1, 1, CRASH)
        assert world.step() + world.step() == REPLACED
        world.finish_deleting()
