"""Upstream's own schedulers' adapters, runners and KV managers, with no engine around them.

Their settings come from upstream's reading of a deploy file, and their peers' addresses from the head's code.
"""

import itertools
import os
import time
from types import SimpleNamespace

from vllm.v1.core.sched.request_queue import FCFSRequestQueue
from vllm.v1.request import RequestStatus
from vllm_omni.core.sched.omni_scheduling_coordinator import OmniSchedulingCoordinator
from vllm_omni.data_entry_keys import CodesStruct, OmniPayloadStruct
from vllm_omni.distributed.omni_connectors import load_omni_transfer_config
from vllm_omni.distributed.omni_connectors.kv_transfer_manager import OmniKVTransferManager
from vllm_omni.distributed.omni_connectors.transfer_adapter.chunk_transfer_adapter import (
    OmniChunkTransferAdapter,
)
from vllm_omni.distributed.omni_connectors.utils import initialization, kv_utils
from vllm_omni.engine import stage_init_utils
from vllm_omni.engine.stage_engine_core_client import StageEngineCoreClientBase
from vllm_omni.worker.omni_connector_model_runner_mixin import OmniConnectorModelRunnerMixin
from vllm_omni.worker_v2.omni_data_plane import OmniRunnerDataPlane

# An address for each pod, so that the ports can be the real ones.
HOSTS = (f"127.{1 + os.getpid() % 250}.0.{n}" for n in itertools.count(2))


def until(condition):
    while not (result := condition()):
        time.sleep(0.002)
    return result


def as_payload(transfer_manager, multimodal_output, request, is_finished=False):
    return OmniPayloadStruct(codes=CodesStruct(audio=multimodal_output["frames"]))


class Request:
    def __init__(self, name, sender=None, finished=False):
        self.request_id = self.external_req_id = name
        self.resumable, self.num_computed_tokens, self.status = False, 0, RequestStatus.WAITING
        self.payload_sender_info = sender and sender.get_payload_sender_info()
        self.is_finished = lambda: finished


class Client(StageEngineCoreClientBase):
    """The head's handle on one replica."""

    def __init__(self, config, host, replica):
        self.stage_id, self.replica_id = config.stage_id, replica
        self.client_addresses = {"replica_host": host}
        self.vllm_config = SimpleNamespace(model_config=config)
        self._omni_kv_config, self._kv_sender_initialized = config.omni_kv_config, False
        self._initialize_kv_sender_endpoint()
        self._payload_sender_info = self._build_payload_sender_info()


class Pod:
    """Runs stages of a chain, all of whose edges have one connector."""

    def __init__(self, request, monkeypatch, connector, *, stages=2, **extra):
        self.host = next(HOSTS)
        self._at_exit, self._monkeypatch = request.addfinalizer, monkeypatch
        edge = {"name": connector, "extra": {"host": "auto", "zmq_port": 10000} | extra}
        wiring = [
            {"stage_id": n, "input_connectors": {f"from_stage_{n - 1}": edge}} for n in range(1, stages)
        ]
        self._transfer = load_omni_transfer_config(config_dict={"stages": wiring})

    def config(self, stage_id, **settings):
        settings = {
            "stage_id": stage_id,
            "stage_connector_config": stage_init_utils.get_stage_connector_spec(
                self._transfer, stage_id, True
            ),
            "async_chunk": True,
            "use_v2_model_runner": False,
            "worker_type": "generation",
            "custom_process_next_stage_input_func": f"{__name__}.as_payload",
        } | settings
        kv = initialization.resolve_omni_kv_config_for_stage(self._transfer, stage_id)
        stage_init_utils.inject_omni_kv_connector_config(settings, kv, stage_id)
        return SimpleNamespace(**settings)

    def client(self, stage_id, replica=0):
        return Client(self.config(stage_id), self.host, replica)

    def enter(self, replica=0, rank=0):
        """Makes this process look like one of this pod's. A diffusion stage is told no replica."""
        self._monkeypatch.setenv("OMNISTAGE_HOST", self.host)
        self._monkeypatch.setenv("VLLM_OMNI_REPLICA_ID", str(replica))
        if replica is None:
            self._monkeypatch.delenv("VLLM_OMNI_REPLICA_ID")
        self._monkeypatch.setattr(kv_utils, "get_tensor_model_parallel_rank", lambda: rank)
        return self

    def adapter(self, stage_id):
        scheduler = SimpleNamespace(max_num_seqs=4)
        adapter = OmniChunkTransferAdapter(
            SimpleNamespace(model_config=self.config(stage_id), scheduler_config=scheduler)
        )
        self._at_exit(adapter.shutdown)
        return adapter

    def runner(self, stage_id, **settings):
        runner = OmniConnectorModelRunnerMixin()
        runner.init_omni_connectors(self.config(stage_id, **settings))
        self._at_exit(runner.shutdown_omni_connectors)
        return runner

    def runner_v2(self, stage_id):
        config = self.config(stage_id, use_v2_model_runner=True, supports_native_mrv2_data_plane=True)
        plane = OmniRunnerDataPlane(SimpleNamespace(model_config=config), config)
        self._at_exit(plane.close)
        return plane

    def manager(self, stage_id, **kv):
        manager = OmniKVTransferManager.from_od_config(self.config(stage_id, omni_kv_config=kv))
        self._at_exit(lambda: manager.connector.close())
        return manager

    def diffusion_runner(self, stage_id):
        runner = OmniConnectorModelRunnerMixin()
        runner.init_omni_connectors(self.config(stage_id), self.manager(stage_id), synchronous=True)
        return runner


def handles_for_runner_v2(waiting, running):
    """What the scheduler gives its runner for requests that need a chunk."""
    coordinator = OmniSchedulingCoordinator(scheduler_max_num_seqs=4, stage_id=1, async_chunk=True)
    coordinator.process_pending_chunks(FCFSRequestQueue(waiting), running, set(), set())
    return coordinator.pending_chunk_registrations


def send_chunk(adapter, name, frames, finished=False):
    sent = adapter.put_req_chunk[name]
    adapter.save_async({"frames": frames}, Request(name, finished=finished))
    until(lambda: not adapter.has_active_sender(name) if finished else adapter.put_req_chunk[name] > sent)


def receive_chunk(adapter, request):
    adapter.load_async(request)
    until(lambda: request.request_id in adapter._finished_load_reqs)
    adapter._finished_load_reqs.remove(request.request_id)
    return request.prompt_token_ids
