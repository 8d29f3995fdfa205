"""Today's operator takes up what the release stored, and restarts no stage pod."""

import pytest

from omnistage_api import loader
from omnistage_operator import kube
from tests.integration.upgrade import release
from tests.integration.upgrade.stored_cluster import upgraded

SCENARIOS = sorted(path.stem for path in release.FIXTURES.glob("pipeline-*.json"))


def images(simulation):
    specs = [pod.body["spec"] for pod in simulation.observed.pods]
    specs += [body["spec"]["template"]["spec"] for body in simulation.observed.of_kind("Deployment")]
    containers = [each for spec in specs for each in (*spec.get("initContainers", []), *spec["containers"])]
    return sorted(each["image"] for each in containers)


def flags(simulation):
    specs = [pod.body["spec"] for pod in simulation.observed.pods]
    specs += [body["spec"]["template"]["spec"] for body in simulation.observed.of_kind("Deployment")]
    return {argument.partition("=")[0] for spec in specs for argument in spec["containers"][0]["args"]}


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_an_upgrade_keeps_the_revision_and_every_stage_pod(scenario):
    simulation = upgraded(scenario)
    pods, revision, before = simulation.uids, simulation.served, (images(simulation), flags(simulation))
    assert simulation.settle() == []
    assert (simulation.uids, simulation.served, (images(simulation), flags(simulation))) == (
        pods,
        revision,
        before,
    )
    reasons = [simulation.reason(each) for each in ("Accepted", "Ready", "Progressing", "Degraded")]
    assert reasons == ["Valid", "Serving", "Complete", "Healthy"]


@pytest.mark.parametrize("scenario", sorted(set(SCENARIOS) - {"pipeline-old-gpu"}))
def test_a_lost_pod_is_replaced_with_the_release_s_image_and_only_flags_that_it_knows(scenario):
    simulation = upgraded(scenario)
    before = images(simulation), flags(simulation)
    simulation.settle()
    lost = simulation.observed.pods[0]
    simulation.delete(lost.body)
    simulation.settle()
    assert lost.uid not in simulation.uids
    assert (images(simulation), flags(simulation), simulation.reason("Progressing")) == (*before, "Complete")


@pytest.mark.parametrize("scenario", ["pipeline-tuned", "pipeline-cells"])
def test_the_spec_that_the_release_served_still_heals_behind_an_invalid_edit(scenario):
    simulation = upgraded(scenario)
    count = len(simulation.uids)
    simulation.edit(model="")
    simulation.delete(simulation.observed.pods[0].body)
    simulation.settle()
    assert (len(simulation.uids), simulation.reason("Accepted"), simulation.reason("Ready")) == (
        count,
        "InvalidSpec",
        "Serving",
    )


@pytest.mark.parametrize("scenario", ["pipeline-dra", "pipeline-cells"])
def test_a_restart_takes_up_today_s_images(scenario):
    simulation = upgraded(scenario)
    simulation.edit(rollout={"whenNoRoom": "Replace"})
    simulation.settle()
    simulation.restart()
    simulation.settle()
    assert (set(images(simulation)), simulation.reason("Progressing")) == ({"next"}, "Complete")
    assert not any(map(kube.is_terminating, simulation.children))


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_stored_pipeline_is_still_valid(scenario):
    body = release.fixture(scenario)["pipeline"]
    assert loader.parse(body).spec.model == body["spec"]["model"]
