"""What becomes of a cell when one of its members fails, on virtual time."""

from datetime import timedelta

import pytest

from omnistage_api import wiring
from omnistage_operator import failures, refusals
from tests.objects import GPU, catalogued, cells, ended, node
from tests.operator.world import World

CRASH = f"code2wav: RuntimeError: boom{wiring.LOG_MARK}loading\nRuntimeError: boom"
REPLACED = ["-qwen3_tts@a", "-code2wav@b", "+qwen3_tts@a", "+code2wav@b"]


@pytest.fixture
def world():
    world = World(cells(), node("a", {GPU: 1}), node("b", {GPU: 1}))
    world.settle()
    return world


def exits(world, index, status, message=""):
    pod = world.seen.pods[index]
    pod.body["status"] = ended(status, message, finishedAt=refusals.timestamp(world.now))
    return pod


def wait(world, seconds):
    world.now += timedelta(seconds=seconds)
    return world.step()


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
    wait(world, 0 if reported else failures.PATIENCE.seconds)
    assert [each.pod for each in world.failures] == [blamed.name]


def test_a_cell_that_keeps_failing_is_replaced_ever_more_slowly(world):
    delays = []
    for _ in range(7):
        exits(world, 1, wiring.EXIT_NO_MODEL)
        world.step()
        delays.append(next(seconds for seconds in range(0, 999, 10) if wait(world, 10 * bool(seconds))))
        world.finish_deleting()
    assert (delays, len(world.failures)) == ([0, 10, 40, 120, 300, 300, 300], 5)


def test_a_cell_that_has_formed_again_by_itself_is_left_alone(world):
    exits(world, 1, 1, CRASH)
    later = refusals.timestamp(world.now + timedelta(minutes=1))
    for pod in world.seen.pods:
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": later}
        pod.body["status"] = pod.status | {"conditions": [ready]}
    assert world.step() + world.step() == []


def test_a_restarted_head_counts_even_if_its_workers_have_not_noticed(world):
    head = exits(world, 0, 0)
    later = refusals.timestamp(world.now + timedelta(minutes=1))
    head.body["status"]["conditions"] = [{"type": "Ready", "status": "True", "lastTransitionTime": later}]
    assert world.step() + world.step() == REPLACED


def test_a_deleted_member_takes_its_cell_with_it(world):
    world.delete(world.seen.pods[1].body)
    assert world.step() == ["-qwen3_tts@a", "+qwen3_tts@a", "+code2wav@b"]
    assert [(each.reason, each.node) for each in world.failures] == [("PodDeleted", "b")]


def test_a_cell_on_a_lost_node_is_placed_elsewhere(world):
    world.objects[1:] = [node("b", {GPU: 1}, ready=False), node("c", {GPU: 1})]
    assert world.step() + world.step() == [*REPLACED[:3], "+code2wav@c"]
    assert [(each.reason, each.node) for each in world.failures] == [("NodeLost", "b")]


def test_a_lone_pod_restarts_in_place_and_its_latest_failure_is_kept():
    world = World(catalogued("qwen3_tts", "any"), node("a", {GPU: 1}))
    world.settle()
    exits(world, 0, 1, CRASH)
    assert world.step() + wait(world, 600) == []
    exits(world, 0, wiring.EXIT_WRONG_IMAGE, "It has 0.28.")
    assert world.step() == []
    assert [(each.reason, each.replace_at) for each in world.failures] == [("ImageMismatch", None)]
    assert world.findings["Degraded"].message == world.failures[0].message
