"""From EndpointSlices to the heads of cells."""

import pytest

from omnistage_runtime.gateway.cells import heads
from omnistage_runtime.gateway.cells.fleet import Cell
from omnistage_runtime.gateway.cells.heads import Head


def piece(service, *endpoints, port="api"):
    metadata = {"labels": {"kubernetes.io/service-name": service}}
    return {"metadata": metadata, "ports": [{"name": port, "port": 8091}], "endpoints": endpoints}


def pod(name, address="10.0.0.1", **conditions):
    return {"addresses": [address], "conditions": conditions, "targetRef": {"name": name}}


def test_heads_are_the_pods_with_the_api_port_in_every_revision():
    slices = [
        piece("new", pod("a")),
        piece("old", pod("b", "10.0.0.2")),
        piece("new", pod("worker"), port="status"),
        {"metadata": {}, "ports": None, "endpoints": None},
    ]
    assert sorted(heads.listed(slices, "new")) == [
        Head("a", "10.0.0.1", 8091),
        Head("b", "10.0.0.2", 8091, own=False),
    ]


@pytest.mark.parametrize(
    "conditions",
    [
        {"ready": False},
        {"ready": True, "serving": False},
        {"ready": True, "serving": True, "terminating": True},
    ],
)
def test_a_starting_or_stopping_head_is_listed_as_not_ready(conditions):
    assert heads.listed([piece("s", pod("a", **conditions))], "s") == [
        Head("a", "10.0.0.1", 8091, ready=False)
    ]


def test_a_pod_in_two_slices_is_one_cell():
    slices = [piece("s", pod("a")), piece("s", pod("a", ready=False)), piece("other", pod("a"))]
    assert heads.listed(slices, "s") == heads.listed(slices[::-1], "s") == [Head("a", "10.0.0.1", 8091)]


def test_an_ipv6_head_can_be_dialled():
    url = Cell(Head("a", "fd00::2", 8091)).url("/metrics")
    assert (url.host, url.port) == ("fd00::2", 8091)
