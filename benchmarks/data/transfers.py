"""Times Omnistage's connectors, vLLM-Omni's connectors and some baselines in turn, for several rounds.

Importing vLLM-Omni patches vLLM and is slow, so a separate process imports it once. That process forks a new
pair of processes for each measurement, because NIXL's threads spin while idle, and would slow the next one.
"""

import functools
import importlib
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.data.peer import Peer
from hack import paths
from omnistage_api.contract import native_connectors
from tests.support.vllm_omni import inside

OURS = "Omnistage"
UPSTREAM = "vLLM-Omni"
BASELINE = "baseline"

_ROUNDS = 5
_TIMEOUT_SECONDS = 120


class Scenario(NamedTuple):
    """The size of a payload, whether it is sent back, and the baselines to compare with."""

    size: int
    echoes: bool
    baselines: dict[str, str]
    """The names of functions in `transports`, by their titles."""


SCENARIOS = {
    "round_trip": Scenario(2 << 10, True, {"uvloop echo": "uvloop_echo"}),
    "bulk": Scenario(64 << 20, False, {"raw socket": "raw_socket", "memory copy": "memory_copy"}),
}


def run(scenario: str) -> dict[tuple[str, str], list[float]]:
    """Return the median seconds of a transfer in each round, by system and transport."""
    environment = inside.environment(paths.VLLM_OMNI, paths.CONNECTORS, OMP_NUM_THREADS="1")
    with tempfile.NamedTemporaryFile() as results:
        command = [sys.executable, "-m", __name__, scenario, results.name]
        process = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        if process.returncode:
            raise SystemExit(process.stdout + process.stderr)
        return {(system, name): seconds for system, name, seconds in json.load(results)}


def _measure_all(scenario: Scenario) -> list[tuple[str, str, list[float]]]:
    transports = _transports(scenario)
    payload = np.random.default_rng(0).random(scenario.size // 4, np.float32)
    seconds: dict[tuple[str, str], list[float]] = {key: [] for key in transports}
    for _ in range(_ROUNDS):
        for key, transport in transports.items():
            seconds[key].append(_measure_once(transport, payload, scenario.echoes))
    return [(system, name, by_round) for (system, name), by_round in seconds.items()]


def _transports(scenario: Scenario) -> dict[tuple[str, str], Callable[[Peer], None]]:
    module = importlib.import_module("benchmarks.data.transports")
    # Upstream's Mooncake connector pins its pool, which needs an accelerator's driver.
    module.torch.Tensor.pin_memory = lambda tensor: tensor
    shared = native_connectors.SHARED_MEMORY, native_connectors.MOONCAKE, native_connectors.NIXL
    return {
        **{(BASELINE, title): getattr(module, name) for title, name in scenario.baselines.items()},
        **{
            (OURS, name): functools.partial(module.omnistage, name)
            for name in (native_connectors.TCP, *shared)
        },
        **{(UPSTREAM, name): functools.partial(module.upstream, name) for name in shared},
    }


def _measure_once(transport: Callable[[Peer], None], payload: NDArray[np.float32], echoes: bool) -> float:
    context = multiprocessing.get_context("fork")
    results, report = context.Pipe(duplex=False)
    peers = [
        Peer(payload, echoes, is_sender, pipe)
        for is_sender, pipe in zip((True, False), context.Pipe(), strict=True)
    ]
    pair = [context.Process(target=_run_peer, args=(transport, peer, report)) for peer in peers]
    for process in pair:
        process.start()
    try:
        seconds = results.recv() if results.poll(_TIMEOUT_SECONDS) else None
        if seconds is None:
            raise SystemExit(f"{transport} did not finish")
        return float(seconds)
    finally:
        for process in pair:
            process.join(1)
            process.kill()


def _run_peer(transport: Callable[[Peer], None], peer: Peer, report: Connection) -> None:
    try:
        transport(peer)
    except BaseException:
        traceback.print_exc()
        report.send(None)
    else:
        if peer.is_sender:
            report.send(statistics.median(peer.seconds))
    # Upstream's connectors leave threads that would be waited for.
    os._exit(0)


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(_measure_all(SCENARIOS[sys.argv[1]])))
