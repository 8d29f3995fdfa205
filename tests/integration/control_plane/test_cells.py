"""Cells against the real API server, scheduler and controllers. No container runs here."""

import json
from datetime import UTC, datetime

import pytest

from omnistage_api import wiring
from omnistage_api.contract import cell_member
from omnistage_operator import kube
from tests.support.kube import name, uid
from tests.support.objects import GPU, cells, ended, node

pytestmark = pytest.mark.control_plane


def test_cells_scale_as_one_and_leave_nothing(space, add_nodes):
    add_nodes(node("a", {GPU: 1}), node("b", {GPU: 1}), node("c", {GPU: 2}))
    space.serve(cells())
    assert cell_member.CONNECTOR in " ".join(space.status()["wiring"])

    space.kubectl("scale", "omnistage/demo-cell", "--replicas=2")
    space.until(lambda: space.status()["readyPods"] == "4/4")
    assert sorted(pod["spec"]["nodeName"] for pod in space.pods()) == ["a", "b", "c", "c"]
    space.until(lambda: space.list("omnistages")[0]["status"]["readyReplicas"] == 2)
    space.kubectl("delete", "omnipipeline/demo")
    space.until(lambda: not space.everything())


def test_status_keeps_a_failure_after_its_cell_is_gone(space, add_nodes):
    add_nodes(node("a", {GPU: 1}), node("b", {GPU: 1}))
    before = space.serve(cells())
    words = f"code2wav: It died in warm-up.{wiring.LOG_MARK}the last line"
    status = ended(1, words, finishedAt=kube.timestamp(datetime.now(UTC)))
    status["containerStatuses"][0] |= {"image": "any", "imageID": "", "restartCount": 1}
    patch = json.dumps({"status": status})
    space.kubectl("patch", "pod", name(before["code2wav"]), "--subresource=status", "--patch", patch)

    old = set(map(uid, before.values()))
    space.until(lambda: old.isdisjoint(map(uid, space.list("pods"))))
    space.condition("Progressing", "Complete")
    (failure,) = space.status()["failures"]
    assert (failure["node"], failure["exitCode"], failure["log"]) == ("b", 1, "the last line")
    (event,) = space.events("CellFailed")
    assert "failed on b" in event
    assert "It died in warm-up." in event
