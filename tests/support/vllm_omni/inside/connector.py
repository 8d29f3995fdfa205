"""Omnistage's connector, on every kind of edge."""

import functools
import socket
from types import SimpleNamespace

import pytest
import torch

from omnistage_api.contract.cell_member import CONNECTOR
from omnistage_runtime.vllm_omni import plugin
from tests.support.vllm_omni.inside.parts import (
    Pod,
    Request,
    handles_for_runner_v2,
    receive_chunk,
    send_chunk,
    until,
)

pytestmark = pytest.mark.timeout(60)


@pytest.fixture
def pod(request, monkeypatch, tmp_path):
    (tmp_path / "token").write_text("secret")
    monkeypatch.setenv("OMNISTAGE_TOKEN_FILE", str(tmp_path / "token"))
    monkeypatch.setenv("OMNISTAGE_CELL", "cell")
    plugin.register()
    return functools.partial(Pod, request, monkeypatch, CONNECTOR)


def held(connector):
    return connector.health()["held"]


def test_chunks_pass_through_a_middle_stage_that_shares_its_pod_with_the_last(pod):
    head, worker = pod(stages=3), pod(stages=3)
    head.enter().runner(0)  # Runner v1 builds a connector that it never uses.
    first = head.adapter(0)
    worker.enter().runner(1)
    middle, last = worker.adapter(1), worker.adapter(2)
    at_middle, at_last = Request("a", head.client(0)), Request("a", worker.client(1))
    for n in range(3):
        send_chunk(first, "a", torch.tensor([n, 7]))
        assert receive_chunk(middle, at_middle) == [n, 7]
        send_chunk(middle, "a", torch.tensor([n, 8]), finished=n == 2)
        assert receive_chunk(last, at_last) == [n, 8]
    assert last.is_done_receiving_chunks("a")
    until(lambda: not held(first.connector) and not held(middle.connector))


def test_each_request_is_fetched_from_its_own_replica_while_another_replica_is_silent(pod):
    senders, receiver = pod(), pod().enter().adapter(1)
    silent = Request("silent", senders.client(0, replica=2))
    with socket.create_server(tuple(silent.payload_sender_info.values())):
        receiver.load_async(silent)
        for replica in (0, 1):
            send_chunk(senders.enter(replica).adapter(0), f"r{replica}", torch.tensor([replica]))
            assert receive_chunk(receiver, Request(f"r{replica}", senders.client(0, replica))) == [replica]


def test_an_abort_frees_the_chunks_of_that_request_alone(pod):
    sender = pod().enter().adapter(0)
    for name in ("a", "a", "a_0_1", "b", "b"):
        send_chunk(sender, name, torch.tensor([1]))
    sender.cleanup_sender("b")
    until(lambda: held(sender.connector) == ["a_0_0", "a_0_1", "a_0_1_0_0"])
    assert sender.connector.cleanup_prefix("a_0_") == 2
    assert held(sender.connector) == ["a_0_1_0_0"]


def test_a_port_that_is_taken_fails_the_request_with_the_reason(pod):
    head = pod().enter()
    sender = head.adapter(0)
    with socket.create_server((head.host, 10000)):
        sender.save_async({"frames": torch.tensor([1])}, Request("a"))
        failures = until(sender.collect_failed_send_request_ids)
    assert f"cannot listen on {head.host}:10000" in failures["a"]


def test_runner_v2_streams_each_request_from_its_own_sender(pod):
    pods, receiver = {"a": pod(), "b": pod()}, pod().enter().runner_v2(1)
    senders = {name: each.enter().runner_v2(0) for name, each in pods.items()}
    waiting, running = ([Request(name, each.client(0))] for name, each in pods.items())
    receiver.register_receivers(handles_for_runner_v2(waiting, running))
    for n, name in enumerate("abab"):
        assert senders[name].send_chunk(Request(name), {"frames": torch.tensor([n])})
        assert until(receiver.recv_chunk)[name]["codes"]["audio"].tolist() == [n]
        receiver.get_omni_connector_output()
        receiver.pop_local_stage_payload(name)


def test_a_full_payload_reaches_an_llm_stage_and_a_diffusion_stage(pod):
    head, frames = pod(), torch.randn(300, 64, dtype=torch.bfloat16)
    llm, diffusion = pod().enter().runner(1, async_chunk=False), pod().enter(None).diffusion_runner(1)
    sender = head.enter(replica=3).runner(0, async_chunk=False)
    client = head.client(0, replica=3)
    llm.register_chunk_recv(Request("a", client))
    sender.send_full_payload_outputs(None, {name: ({"frames": frames}, Request(name)) for name in "ab"})
    assert until(lambda: llm.recv_full_payload_inputs(None))["a"]["codes"]["audio"].equal(frames)
    where = client.get_payload_sender_info()
    payload = diffusion.recv_stage_payload("b", "0", "1", sender_info=where, retry_seconds=30)
    assert payload["codes"]["audio"].equal(frames)


def test_replicas_of_a_diffusion_stage_in_one_pod_send_by_handle(pod):
    senders, receiver = pod().enter(None), pod().diffusion_runner(1)
    for name in "ab":
        _, _, address = senders.manager(0).connector.put("0", "1", name, {"latents": name})
        handle = {"key": name, "metadata": address}
        payload = receiver.recv_stage_payload(name, "0", "1", handle=handle, retry_seconds=30)
        assert payload == {"latents": name}


def test_a_deadline_that_passes_with_no_connection_gives_the_reason(pod):
    connector = pod().enter(None).manager(1).connector
    with socket.socket() as closed:
        closed.bind((pod().host, 0))
        where = dict(zip(("source_host", "source_port"), closed.getsockname(), strict=True))
        with pytest.raises(ConnectionError, match=r"No connection to stage 0 .* refused"):
            until(lambda: connector.get_with_deadline("0", "1", "a", where, deadline=0))
    assert connector.health()["status"] == "unhealthy"
    with pytest.raises(LookupError, match="The head did not say where stage 0 is"):
        connector.get("0", "1", "a")


def test_without_the_launcher_it_says_what_is_missing(pod, monkeypatch):
    head = pod().enter()
    monkeypatch.delenv("OMNISTAGE_CELL")
    with pytest.raises(ValueError, match="OMNISTAGE_CELL is not set"):
        head.adapter(0)


@pytest.mark.parametrize("prefetch", [False, True])
@pytest.mark.parametrize(("from_tp", "to_tp"), [(1, 1), (2, 2), (4, 2), (2, 1), (1, 2), (2, 4)])
def test_each_rank_gets_its_own_heads_of_a_kv_cache(pod, from_tp, to_tp, prefetch):
    senders, receivers, mapping = pod(), pod(), {"from_tp": from_tp, "to_tp": to_tp}
    cache = torch.randn(3, 2, 5, 16, 4, 8)  # Layers, K and V, blocks, tokens, heads, width.
    for replica in (0, 1):
        for rank, shard in enumerate((cache + replica).chunk(from_tp, dim=4)):
            sender = senders.enter(replica, rank).manager(0, need_send_cache=True, rank_mapping=mapping)
            finished = {f"r{replica}": {"seq_len": 20, "block_ids": [1, 2]}}
            sender.handle_finished_requests_kv_transfer(finished, list(shard), 16, "float32")
    for rank, shard in enumerate(cache[:, :, 1:3].flatten(2, 3)[:, :, :20].chunk(to_tp, dim=3)):
        receiver = receivers.enter(None, rank).manager(1, need_recv_cache=True, rank_mapping=mapping)
        for replica in (0, 1):
            where = {0: senders.client(0, replica).get_kv_sender_info()}
            layers = (prefetch_kv if prefetch else receive_kv)(receiver, f"r{replica}", where)
            assert torch.stack(layers["key_cache"]).equal(shard[:, 0] + replica)
            assert torch.stack(layers["value_cache"]).equal(shard[:, 1] + replica)


def receive_kv(manager, name, where):
    request = SimpleNamespace(request_id=name, kv_sender_info=where)
    assert manager.receive_kv_cache(request)
    return vars(request.past_key_values)


def prefetch_kv(manager, name, where):
    data, _ = manager.receive_kv_cache_for_request(name, sender_info=where)
    return data["layer_blocks"]
