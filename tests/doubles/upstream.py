"""Stands in for `vllm serve --omni`: its processes, and the calls that the plugin watches, with no model.

It is as awkward as upstream where that matters. A worker that the head cannot answer fails, at once and not
after 300 s. An engine that fails hangs. A headless command outlives its engine, and the head its workers.

Tests steer it with files in $DOUBLE: `hold-N` keeps stage N loading, `fail-N` fails it in warm-up, `fail-api`
fails the head after that, `sick` and `hang` spoil /health, and `busy` keeps /work open. `stuck-N` holds
stage N in a step, `blocked` loses the chunks between stages, and `full` fails writes to shared memory.
`fatal-N` kills stage N at its first step, and `status` holds the status of every speech response. It
notes what it does in `events`, a JSON object to a line.
"""

import argparse
import collections
import importlib.metadata
import json
import logging
import multiprocessing
import os
import socket
import socketserver
import sys
import threading
import time
import types
from pathlib import Path

import yaml

from tests.doubles import upstream_engine

try:
    from omnistage_runtime.vllm_omni.plugin import lifecycle_hooks
except ImportError:  # The upgrade test also runs this double in release 0.1.0's image.
    from omnistage_runtime.vllm_omni.plugin import reporting as lifecycle_hooks

FOLDER = Path(os.environ["DOUBLE"])
ENGINE_MODULES = (
    "vllm.v1.engine.core",
    "vllm_omni.diffusion.sched.base_scheduler",
    "vllm_omni.distributed.omni_connectors",
)
API_MODULES = ("async_omni", "openai.serving_speech", "openai.stores")

replica_addresses = collections.defaultdict(list)

PIPELINES = {
    "qwen3_tts": [("qwen3_tts", "llm_ar"), ("code2wav", "llm_generation")],
    "qwen3_omni_moe": [("thinker", "llm_ar"), ("talker", "llm_ar"), ("code2wav", "llm_generation")],
} | json.loads(os.environ.get("DOUBLE_PIPELINES", "{}"))


class OmniCoordClientForStage:
    def __init__(self):
        pass


class StageConfigFactory:
    @classmethod
    def get_pipeline_config(cls, deploy_config_path):
        name = yaml.safe_load(Path(deploy_config_path).read_text())["pipeline"]
        if not PIPELINES.get(name):
            raise KeyError(f"Pipeline {name!r} from deploy config is not registered to OMNI_PIPELINES.")
        space = types.SimpleNamespace
        return space(stages=[space(model_stage=n, execution_type=space(value=t)) for n, t in PIPELINES[name]])


def main():
    options = _options()
    _load_plugin()
    stages = StageConfigFactory.get_pipeline_config(deploy_config_path=options.deploy_config).stages
    _note("started", options.stage_id, options, env=dict(os.environ), arguments=sys.argv[1:])
    if options.headless:
        _ask(options, "hello")
        _start_engines(options.stage_id, options.omni_dp_size_local, options)
        threading.Event().wait()
    elif options.stage_id is None:
        engines = [each for stage in range(len(stages)) for each in _start_engines(stage, 1, options)]
        _serve(engines, options)
    else:
        _lead(options, inline=stages[options.stage_id].execution_type.value == "diffusion")


def _options():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--headless", action="store_true")
    for name in ("deploy-config", "host", "omni-master-address", "omni-replica-address", "stage-overrides"):
        parser.add_argument(f"--{name}")
    parser.add_argument("--middleware", action="append")
    for name in ("port", "stage-id", "omni-master-port", "omni-dp-size-local"):
        parser.add_argument(f"--{name}", type=int)
    return parser.parse_known_args()[0]


def _load_plugin():
    for name in ("config.config_factory", "distributed.omni_coordinator"):
        sys.modules[f"vllm_omni.{name}"] = sys.modules[__name__]
    sys.modules.update(dict.fromkeys(ENGINE_MODULES, upstream_engine))
    announced = importlib.metadata.entry_points(group="vllm.general_plugins", name="omnistage")
    allowed = "omnistage" in os.environ.get("VLLM_PLUGINS", "omnistage").split(",")
    if announced and allowed and not (FOLDER / "no-plugin").exists():
        lifecycle_hooks.install()


def _note(event, stage, options, **more):
    host = options.host or options.omni_replica_address
    with (FOLDER / "events").open("a") as events:
        events.write(
            json.dumps({"event": event, "stage": stage, "host": host, "pid": os.getpid()} | more) + "\n"
        )


def _start_engines(stage, replicas, options):
    context, engines = multiprocessing.get_context("fork"), []
    for replica in range(replicas):
        name, loaded = f"StageEngineCoreProc_stage{stage}_replica{replica}", context.Event()
        host = options.host or options.omni_replica_address
        listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        replica_addresses[stage].append(listener.getsockname()[:2])
        arguments = (stage, loaded, listener, options)
        process = context.Process(target=_engine, name=name, args=arguments, daemon=True)
        process.start()
        engines.append((process, loaded))
    return engines


def _engine(stage, loaded, listener, options):
    _note("loading", stage, options)
    while (FOLDER / f"hold-{stage}").exists():
        time.sleep(0.02)
    if (FOLDER / f"fail-{stage}").exists():
        print("WARNING 01-01 00:00:00 [x.py:1] ModuleNotFoundError: No module named 'triton'")
        try:
            raise ValueError((FOLDER / f"fail-{stage}").read_text())
        except ValueError:
            logger = logging.getLogger("vllm_omni.engine.stage_engine_core_proc")
            logger.exception("StageEngineCoreProc failed to start.")
            threading.Event().wait()
    _note("loaded", stage, options)
    if options.headless:
        _ask(options, "ready", *listener.getsockname())
    loaded.set()
    if options.stage_id is not None:
        OmniCoordClientForStage()
    stages = yaml.safe_load(Path(options.deploy_config).read_text()).get("stages", [])
    seats = next((each.get("max_num_seqs", 1) for each in stages if each["stage_id"] == stage), 1)
    upstream_engine.EngineCoreProc(stage, seats, listener, FOLDER).run_busy_loop()


def _ask(options, word, host="", port=""):
    with socket.create_connection((options.omni_master_address, options.omni_master_port)) as head:
        head.sendall(f"{word} {options.stage_id} {host} {port}\n".encode())
        if head.recv(1) != b"y":
            raise RuntimeError("Did not receive response from front-end process within 5 minutes")


def _lead(options, inline):
    """The head waits for as many replicas of each other stage as its file and flags count."""
    engines = _start_engines(options.stage_id, options.omni_dp_size_local, options)
    overrides = json.loads(options.stage_overrides or "{}")
    wanted = sum(
        (stage | overrides.get(str(stage["stage_id"]), {})).get("num_replicas", 1)
        for stage in yaml.safe_load(Path(options.deploy_config).read_text())["stages"]
        if stage["stage_id"] != options.stage_id
    )
    attached, started = threading.Semaphore(0), threading.Event()

    class Registrar(socketserver.StreamRequestHandler):
        def handle(self):
            if line := self.rfile.readline().split():
                busy = inline and not engines[0][1].is_set()
                early = int(line[1]) == options.stage_id and not started.is_set()
                self.wfile.write(b"n" if busy or early else b"y")
                if line[0] == b"ready":
                    replica_addresses[int(line[1])].append((line[2].decode(), int(line[3])))
                    attached.release()

    socketserver.TCPServer.allow_reuse_address = True
    master = socketserver.TCPServer((options.omni_master_address, options.omni_master_port), Registrar)
    threading.Thread(target=master.serve_forever, daemon=True).start()
    for _ in range(wanted):
        attached.acquire()
    _serve(engines, options, started.set)


def _serve(engines, options, started=lambda: None):
    import uvicorn

    from tests.doubles import upstream_api

    for _, loaded in engines:
        loaded.wait()
    if (FOLDER / "fail-api").exists():
        for process, _ in engines:
            process.terminate()
        time.sleep(0.5)
        raise OSError("the chat template is unreadable")
    started()
    settings = {"loop": "asyncio", "http": "h11", "ws": "none", "lifespan": "off", "access_log": False}
    sys.modules.update({f"vllm_omni.entrypoints.{name}": upstream_api for name in API_MODULES})
    app = upstream_api.application(upstream_api.AsyncOmni(replica_addresses, FOLDER), FOLDER)
    for name in options.middleware:
        module, _, kind = name.rpartition(".")
        if kind != "SharedVoices":  # It keeps no voices.
            app.add_middleware(getattr(importlib.import_module(module), kind))
    uvicorn.run(app, host=options.host, port=options.port, **settings)
