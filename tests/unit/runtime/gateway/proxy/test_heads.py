"""Finding the heads of cells in EndpointSlices."""

import asyncio
import signal
import socket

import aiohttp
import pytest

from omnistage_api import wiring
from omnistage_api.contract import cell_member
from omnistage_runtime.gateway import pod as gateway_pod
from omnistage_runtime.gateway.common import discovery
from omnistage_runtime.gateway.common.options import GatewayOptions
from omnistage_runtime.gateway.proxy import heads
from omnistage_runtime.gateway.proxy.heads import HeadEndpoint
from omnistage_runtime.gateway.proxy.pool import Cell


def endpoint_slice(service, *endpoints, port="api"):
    metadata = {"labels": {"kubernetes.io/service-name": service}}
    return {"metadata": metadata, "ports": [{"name": port, "port": 8091}], "endpoints": endpoints}


def pod(name, address="10.0.0.1", **conditions):
    return {"addresses": [address], "conditions": conditions, "targetRef": {"name": name}}


def test_heads_are_the_pods_with_the_api_port_in_every_revision():
    slices = [
        endpoint_slice("new", pod("a")),
        endpoint_slice("old", pod("b", "10.0.0.2")),
        endpoint_slice("new", pod("worker"), port="status"),
        {"metadata": {}, "ports": None, "endpoints": None},
    ]
    assert sorted(heads.from_slices(slices, "new")) == [
        HeadEndpoint("a", "10.0.0.1", 8091, load_port=9100),
        HeadEndpoint("b", "10.0.0.2", 8091, own_revision=False, load_port=9100),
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
    assert heads.from_slices([endpoint_slice("s", pod("a", **conditions))], "s") == [
        HeadEndpoint("a", "10.0.0.1", 8091, load_port=9100, ready=False)
    ]


def test_a_pod_in_two_slices_is_one_cell():
    slices = [
        endpoint_slice("s", pod("a")),
        endpoint_slice("s", pod("a", ready=False)),
        endpoint_slice("other", pod("a")),
    ]
    assert (
        heads.from_slices(slices, "s")
        == heads.from_slices(slices[::-1], "s")
        == [HeadEndpoint("a", "10.0.0.1", 8091, load_port=9100)]
    )


def test_an_ipv6_head_can_be_dialled():
    url = Cell(HeadEndpoint("a", "fd00::2", 8091)).url("/metrics")
    assert (url.host, url.port) == ("fd00::2", 8091)


@pytest.mark.parametrize(
    ("peers", "selector"), [("app=tts", "app=tts"), (None, "kubernetes.io/service-name=new")]
)
def test_in_a_pod_the_gateway_follows_its_peers_until_sigterm(tmp_path, monkeypatch, peers, selector):
    graph = wiring.Graph(served_model_name="tts", async_chunk=True, stages=[], runtime="vllm-omni")
    (tmp_path / wiring.GRAPH_FILE).write_text(graph.model_dump_json())
    (tmp_path / wiring.TOKEN_FILE).write_text("token")
    with socket.create_server(("127.0.0.1", 0)) as free, socket.create_server(("127.0.0.1", 0)) as other:
        monkeypatch.setattr(wiring, "GATEWAY_PORT", free.getsockname()[1])
        monkeypatch.setattr(wiring, "GATEWAY_METRICS_PORT", port := other.getsockname()[1])
    monkeypatch.setattr(cell_member, "STATUS_PORT", port)
    seen = []

    class Watcher:
        def __init__(self, selector):
            seen.append(selector)

        def failure(self):
            return None

        async def follow(self, update):
            update(
                [endpoint_slice("new", pod("a", "127.0.0.2")), endpoint_slice("old", pod("b", "127.0.0.3"))]
            )
            async with aiohttp.request("GET", f"http://127.0.0.1:{wiring.GATEWAY_PORT}/health") as response:
                seen.append(await response.json())
            async with aiohttp.request("GET", f"http://127.0.0.1:{port}/load") as response:
                seen.append((await response.json())["open"])
            signal.raise_signal(signal.SIGTERM)
            await asyncio.Future()

    monkeypatch.setattr(discovery, "in_pod", Watcher)
    gateway_pod.run(gateway_pod.GatewayConfig(tmp_path, "r1", "new", peers, 0, None), GatewayOptions())
    assert seen == [selector, {"status": "ok", "cells": 1}, 0]
