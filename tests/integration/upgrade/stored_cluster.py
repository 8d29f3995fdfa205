"""Loads the objects that the release stored into the in-memory cluster."""

from omnistage_operator.settings import Settings
from tests.integration.upgrade import release
from tests.support.operator.simulated_cluster import Simulation

NEXT_IMAGES = {"omnistage": "next", "runtime": {"cuda": "next"}, "vllmOmni": {"cuda": "next"}}


def upgraded(scenario):
    """Return the release's cluster, just as today's operator starts with newer images."""
    stored = release.fixture(scenario)
    status = stored["pipeline"].pop("status")
    del stored["pipeline"]["metadata"]["generation"]
    simulation = Simulation(stored["pipeline"], *stored["cluster"])
    simulation.settings = Settings.model_validate(stored["values"] | {"images": NEXT_IMAGES})
    simulation.server.status, simulation.server.objects = status, stored["children"]
    simulation.server.created = 1000
    # The release's in-memory cluster made gateway pods without their template's volumes.
    for deployment in simulation.observed.of_kind("Deployment"):
        for pod in simulation.server.pods_of(deployment):
            pod["spec"]["volumes"] = deployment["spec"]["template"]["spec"]["volumes"]
    return simulation
