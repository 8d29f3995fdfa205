"""The release's gateway cannot keep to a memory limit, so it gets none until its pipeline is restarted."""

import pytest

from omnistage_operator import names
from tests.integration.upgrade.stored_cluster import upgraded


def gateway_resources(simulation):
    (deployment,) = simulation.observed.of_kind("Deployment")
    return deployment["spec"]["template"]["spec"]["containers"][0]["resources"]


@pytest.mark.parametrize(("scenario", "limit"), [("pipeline-tuned", "1472Mi"), ("pipeline-cells", "512Mi")])
def test_a_gateway_gets_its_memory_limit_only_with_today_s_image(scenario, limit):
    simulation = upgraded(scenario)
    simulation.settle()
    assert "limits" not in gateway_resources(simulation)

    simulation.manifest["metadata"]["annotations"] = {names.RESTART: "1"}
    simulation.settle()
    assert gateway_resources(simulation)["limits"] == {"memory": limit}
    # The revision now serves, so this is read back from its record.
    simulation.settle()
    assert gateway_resources(simulation)["limits"] == {"memory": limit}
