"""Today's operator takes up what the release stored, and restarts no stage pod."""

import pytest

from omnistage_api import loader
from omnistage_operator import kube
from tests.integration.upgrade import release
from tests.integration.upgrade.stored_cluster import upgraded

SCENARIOS = sorted(path.stem for path in release.FIXTURES.glob("pipeline-*.json"))


def images(world):
    specs = [pod.body["spec"] for pod in world.seen.pods]
    specs += [body["spec"]["template"]["spec"] for body in world.seen.of_kind("Deployment")]
    containers = [each for spec in specs for each in (*spec.get("initContainers", []), *spec["containers"])]
    return sorted(each["image"] for each in containers)


def flags(world):
    specs = [pod.body["spec"] for pod in world.seen.pods]
    specs += [body["spec"]["template"]["spec"] for body in world.seen.of_kind("Deployment")]
    return {argument.partition("=")[0] for spec in specs for argument in spec["containers"][0]["args"]}


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_an_upgrade_keeps_the_revision_and_every_stage_pod(scenario):
    world = upgraded(scenario)
    pods, revision, before = world.uids, world.served, (images(world), flags(world))
    assert world.settle() == []
    assert (world.uids, world.served, (images(world), flags(world))) == (pods, revision, before)
    reasons = [world.reason(each) for each in ("Accepted", "Ready", "Progressing", "Degraded")]
    assert reasons == ["Valid", "Serving", "Complete", "Healthy"]


@pytest.mark.parametrize("scenario", sorted(set(SCENARIOS) - {"pipeline-old-gpu"}))
def test_a_lost_pod_is_replaced_with_the_release_s_image_and_only_flags_that_it_knows(scenario):
    world = upgraded(scenario)
    before = images(world), flags(world)
    world.settle()
    lost = world.seen.pods[0]
    world.delete(lost.body)
    world.settle()
    assert lost.uid not in world.uids
    assert (images(world), flags(world), world.reason("Progressing")) == (*before, "Complete")


@pytest.mark.parametrize("scenario", ["pipeline-tuned", "pipeline-cells"])
def test_the_spec_that_the_release_served_still_heals_behind_an_invalid_edit(scenario):
    world = upgraded(scenario)
    count = len(world.uids)
    world.edit(model="")
    world.delete(world.seen.pods[0].body)
    world.settle()
    assert (len(world.uids), world.reason("Accepted"), world.reason("Ready")) == (
        count,
        "InvalidSpec",
        "Serving",
    )


@pytest.mark.parametrize("scenario", ["pipeline-dra", "pipeline-cells"])
def test_a_restart_takes_up_today_s_images(scenario):
    world = upgraded(scenario)
    world.edit(rollout={"whenNoRoom": "Replace"})
    world.settle()
    world.restart()
    world.settle()
    assert (set(images(world)), world.reason("Progressing")) == ({"next"}, "Complete")
    assert not any(map(kube.is_terminating, world.children))


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_stored_pipeline_is_still_valid(scenario):
    body = release.fixture(scenario)["pipeline"]
    assert loader.parse(body).spec.model == body["spec"]["model"]
