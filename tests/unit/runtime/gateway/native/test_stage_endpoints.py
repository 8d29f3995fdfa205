"""Finding the replicas of native stages in EndpointSlices."""

from omnistage_operator import names
from omnistage_runtime.gateway.native import stage_endpoints
from tests.support.gateway.endpoint_slices import pod, stage_replicas


def test_a_pod_is_a_replica_of_each_stage_whose_port_it_has():
    shared = {
        "ports": [{"name": "link-0", "port": 9000}, {"name": "link-12", "port": 9012}],
        "endpoints": [pod("10.0.0.1", ready=True)],
    }
    alone = {"ports": [{"name": "link-1", "port": 9001}], "endpoints": [pod("fd00::2", ready=True)]}
    assert stage_replicas(shared, alone) == [
        (0, "10.0.0.1", 9000, True),
        (1, "fd00::2", 9001, True),
        (12, "10.0.0.1", 9012, True),
    ]


def test_a_stopping_pod_is_listed_as_not_ready_and_an_unknown_one_as_ready():
    pods = [pod("10.0.0.1", ready=False, serving=True, terminating=True), pod("10.0.0.2")]
    assert stage_replicas({"ports": [{"name": "link-0", "port": 9000}], "endpoints": pods}) == [
        (0, "10.0.0.1", 9000, False),
        (0, "10.0.0.2", 9000, True),
    ]


def test_the_empty_slice_of_a_service_with_no_pods_gives_nothing():
    assert (
        stage_replicas({"ports": None, "endpoints": None}, {"ports": [{"name": "link-0", "port": 9000}]})
        == []
    )


def test_a_pod_of_another_revision_is_marked():
    piece = {"ports": [{"name": "link-0", "port": 9000}], "endpoints": [pod("10.0.0.1")]}
    slices = [piece | {"metadata": {"labels": {names.REVISION: revision}}} for revision in ("r0", "r1")]
    assert [endpoint.revision for endpoint in stage_endpoints.from_slices(slices, "r1")] == ["r0", None]


def test_other_ports_are_ignored():
    ports = [{"name": "metrics", "port": 9100}, {"port": 80}, {"name": "link-0", "port": 9000}]
    assert stage_replicas({"ports": ports, "endpoints": [pod("10.0.0.1")]}) == [(0, "10.0.0.1", 9000, True)]
