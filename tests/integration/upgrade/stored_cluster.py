"""Loads the objects that the release stored into the in-memory cluster."""

from omnistage_operator.settings import Settings
from tests.integration.upgrade import release
from tests.support.operator.world import World

NEXT_IMAGES = {"omnistage": "next", "runtime": {"cuda": "next"}, "vllmOmni": {"cuda": "next"}}


def upgraded(scenario):
    """Return the release's cluster, just as today's operator starts with newer images."""
    stored = release.fixture(scenario)
    status = stored["pipeline"].pop("status")
    del stored["pipeline"]["metadata"]["generation"]
    world = World(stored["pipeline"], *stored["cluster"])
    world.settings = Settings.model_validate(stored["values"] | {"images": NEXT_IMAGES})
    world.server.status, world.server.objects = status, stored["children"]
    world.server.created = 1000
    # The release's in-memory cluster made gateway pods without their template's volumes.
    for deployment in world.seen.of_kind("Deployment"):
        for pod in world.server.pods_of(deployment):
            pod["spec"]["volumes"] = deployment["spec"]["template"]["spec"]["volumes"]
    return world
