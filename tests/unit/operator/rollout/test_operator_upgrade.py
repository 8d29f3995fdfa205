"""A revision keeps the images and the catalogue that it began with, until it is restarted."""

import copy
import json

import pytest

from omnistage_api import catalogue
from omnistage_operator import kube, names
from omnistage_operator.settings import Settings
from tests.support.objects import GPU, cells, node
from tests.support.operator.simulated_cluster import settled

pytestmark = pytest.mark.processes

NEWER = Settings.model_validate(
    {"images": {"omnistage": "launcher:next", "runtime": {"cuda": "next"}, "vllmOmni": {"cuda": "next"}}}
)


def pod_contents(simulation):
    """What each pod runs."""
    pods = [pod.body for pod in simulation.observed.pods]
    containers = [[*pod["spec"].get("initContainers", []), *pod["spec"]["containers"]] for pod in pods]
    units = [json.loads(kube.annotation(pod, names.UNIT)) for pod in pods]
    shared = [{key: unit[key] for key in unit.keys() - {"cell", "head"}} for unit in units]
    return shared, [[(container["image"], container.get("args")) for container in own] for own in containers]


def retuned(today):
    file = copy.deepcopy(today.files["qwen3_tts.yaml"])
    file.values["stages"][0]["max_num_seqs"] = 777
    entry = today.pipelines["qwen3_tts"]
    stages = [entry.stages[0].model_copy(update={"sampling_constraints": {"top_k": 7}}), *entry.stages[1:]]
    return today._replace(
        version="0.99.0",
        stage_keys=today.stage_keys - {"max_model_len"},
        files=today.files | {"qwen3_tts.yaml": file},
        pipelines=today.pipelines | {"qwen3_tts": entry._replace(stages=stages)},
    )


def dropped(today):
    return today._replace(version="0.99.0", files={}, pipelines={})


@pytest.fixture
def upgrade(monkeypatch):
    def upgrade(simulation, change):
        newer = change(catalogue.current())
        monkeypatch.setattr(catalogue, "current", lambda: newer)
        simulation.settings = NEWER

    return upgrade


@pytest.mark.parametrize("change", [retuned, dropped])
def test_pods_are_built_from_the_catalogue_that_their_revision_began_with(upgrade, change):
    simulation = settled(cells(), node("a", {GPU: 4}))
    before = pod_contents(simulation)
    upgrade(simulation, change)
    simulation.edit(gateway={"replicas": 2})
    assert (simulation.settle(), simulation.reason("Accepted"), simulation.reason("Progressing")) == (
        [],
        "Valid",
        "Complete",
    )
    simulation.delete(simulation.observed.pods[0].body)
    simulation.settle()
    assert pod_contents(simulation) == before


def test_a_restart_takes_up_the_new_catalogue_and_images(upgrade):
    simulation = settled(cells(), node("a", {GPU: 4}))
    upgrade(simulation, retuned)
    simulation.restart()
    simulation.settle()
    (head, _), ((launcher, stage), _) = pod_contents(simulation)
    assert (head["version"], launcher[0], stage[0]) == ("0.99.0", "launcher:next", "next")
    assert '"max_num_seqs": 777' in json.dumps(head)
