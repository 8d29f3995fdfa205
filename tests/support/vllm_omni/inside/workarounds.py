"""Each workaround and its bug, on real NIXL and Mooncake. A test fails once upstream fixes the bug."""

import functools
import logging

import pytest
import torch
import vllm_omni
from vllm_omni.distributed.omni_connectors import MooncakeTransferEngineConnector, NixlConnector

from omnistage_runtime.vllm_omni import image
from omnistage_runtime.vllm_omni.plugin import workarounds
from tests.support.vllm_omni.inside.parts import (
    Pod,
    Request,
    handles_for_runner_v2,
    receive_chunk,
    send_chunk,
)

pytestmark = pytest.mark.timeout(120)
NIXL, MOONCAKE = NixlConnector.__name__, MooncakeTransferEngineConnector.__name__
both = pytest.mark.parametrize("connector", [NIXL, MOONCAKE])


@pytest.fixture(autouse=True)
def _undo_workarounds(monkeypatch):
    for owner, name in [
        (workarounds.omni_connector_runtime, "_should_create_payload_connector"),
        (workarounds.OmniSchedulingCoordinator, "_process_chunk_queue"),
        (workarounds.OmniConnectorFactory, "create_connector"),
    ]:
        monkeypatch.setattr(owner, name, getattr(owner, name))
    monkeypatch.setattr(workarounds.nixl_connector.logger, "filters", [])


@pytest.fixture
def pod(request, monkeypatch):
    # In place of a look-up of the route to a public address.
    for connector in (NixlConnector, MooncakeTransferEngineConnector):
        monkeypatch.setattr(connector, "_get_local_ip", staticmethod(lambda: "127.0.0.1"))
    return functools.partial(Pod, request, monkeypatch, protocol="tcp", memory_pool_size=1 << 20)


def test_pass_sender_info_to_runner_v2(pod):
    sender = pod(NIXL).client(0, replica=1)

    def told():
        handles = handles_for_runner_v2([Request("a", sender)], [Request("b", sender)])
        return [handle.payload_sender_info for handle in handles]

    assert told() == [None, None]
    workarounds.pass_sender_info_to_runner_v2()
    assert told() == [sender.get_payload_sender_info()] * 2


@both
def test_skip_duplicate_connector(pod, connector):
    workarounds.bind_connector_to_pod_address()
    before, after = pod(connector), pod(connector)
    before.enter().runner(0)
    with pytest.raises(ValueError, match="failed to bind"):
        before.adapter(0)
    workarounds.skip_duplicate_connector()
    assert after.enter().runner(0)._omni_connector is None
    after.adapter(0)


@pytest.mark.parametrize(
    ("connector", "settings"),
    [
        (NIXL, {"async_chunk": False}),
        (NIXL, {"use_v2_model_runner": True, "supports_native_mrv2_data_plane": True}),
        ("SharedMemoryConnector", {}),
    ],
)
def test_a_runner_that_needs_its_connector_keeps_it(pod, connector, settings):
    workarounds.apply()
    assert pod(connector).enter().runner(0, **settings)._omni_connector


@pytest.mark.skipif(vllm_omni.__version_tuple__ > (0, 31), reason="only Ascend's connector still lacks it")
def test_set_connector_stage_id(pod):
    with pytest.raises(AttributeError, match="stage_id"):
        pod(MOONCAKE).enter().adapter(1).load_async(Request("a"))
    workarounds.set_connector_stage_id()
    assert pod(MOONCAKE).enter().adapter(1).connector.stage_id == 1


@both
def test_bind_connector_to_pod_address(pod, connector):
    head = pod(connector).enter()
    advertised = head.client(0).get_payload_sender_info()["host"]
    assert head.adapter(0).connector.host != advertised
    workarounds.bind_connector_to_pod_address()
    assert head.adapter(0).connector.host == advertised


def test_silence_nixl_poll_errors(pod, caplog):
    workarounds.bind_connector_to_pod_address()
    head = pod(NIXL).enter()
    head.adapter(0)
    receiver, where = head.adapter(1).connector, {"source_host": head.host, "source_port": 10000}

    def errors_of_a_poll():
        caplog.clear()
        assert receiver.get("0", "1", "a_0_0", where) is None
        return [record for record in caplog.records if record.levelno >= logging.ERROR]

    assert errors_of_a_poll()
    workarounds.silence_nixl_poll_errors()
    assert not errors_of_a_poll()


def test_nixl_streams_through_a_middle_stage(pod):
    workarounds.apply()
    pods, adapters = [pod(NIXL, stages=3) for _ in range(3)], []
    for stage_id, each in enumerate(pods):
        each.enter().runner(stage_id)
        adapters.append(each.adapter(stage_id))
    for n in (0, 1):
        send_chunk(adapters[n], "a", torch.tensor([n, 7]))
        assert receive_chunk(adapters[n + 1], Request("a", pods[n].client(n))) == [n, 7]


def test_a_development_build_is_patched_as_its_vllm_s_release(monkeypatch):
    installed = image._version
    monkeypatch.setattr(
        image, "_version", lambda names: "0.1.dev1" if "vllm-omni" in names else installed(names)
    )
    upstream = workarounds.OmniConnectorFactory.create_connector
    workarounds.apply()
    assert workarounds.OmniConnectorFactory.create_connector is not upstream


def test_another_release_is_left_alone(monkeypatch):
    monkeypatch.setattr(image, "_version", lambda _: "0.34.0")
    upstream = workarounds.OmniConnectorFactory.create_connector
    workarounds.apply()
    assert workarounds.OmniConnectorFactory.create_connector is upstream
