"""Runs the connectors, vLLM-Omni's and the limits in turn, for several rounds.

Importing vLLM-Omni patches vLLM and takes long. So a process of its own imports it once, and forks a new pair
for every turn: NIXL's threads spin while idle, and would slow whoever came next.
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

OURS, UPSTREAM, LIMIT = "Omnistage", "vLLM-Omni", "the limit"

_ROUNDS = 5
_TURN_SECONDS = 120


class Event(NamedTuple):
    size: int
    echoes: bool
    limits: dict[str, str]
    """The functions of `contenders`, by their titles."""


EVENTS = {
    "round_trip": Event(2 << 10, True, {"uvloop echo": "uvloop_echo"}),
    "bulk": Event(64 << 20, False, {"raw socket": "raw_socket", "memory copy": "memory_copy"}),
}


def run(event: str) -> dict[tuple[str, str], list[float]]:
    """The median seconds of a trip in each round, by maker and name."""
    environment = inside.environment(paths.VLLM_OMNI, paths.CONNECTORS, OMP_NUM_THREADS="1")
    with tempfile.NamedTemporaryFile() as results:
        command = [sys.executable, "-m", __name__, event, results.name]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        if done.returncode:
            raise SystemExit(done.stdout + done.stderr)
        return {(maker, name): seconds for maker, name, seconds in json.load(results)}


def _hold(event: Event) -> list[tuple[str, str, list[float]]]:
    field = _field(event)
    payload = np.random.default_rng(0).random(event.size // 4, np.float32)
    rounds = [[_turn(side, payload, event.echoes) for side in field.values()] for _ in range(_ROUNDS)]
    return [(*key, [each[place] for each in rounds]) for place, key in enumerate(field)]


def _field(event: Event) -> dict[tuple[str, str], Callable[[Peer], None]]:
    contenders = importlib.import_module("benchmarks.data.transports")
    # Upstream's Mooncake connector pins its pool, which takes an accelerator's driver.
    contenders.torch.Tensor.pin_memory = lambda tensor: tensor
    shared = native_connectors.SHARED_MEMORY, native_connectors.MOONCAKE, native_connectors.NIXL
    return {
        **{(LIMIT, title): getattr(contenders, name) for title, name in event.limits.items()},
        **{
            (OURS, name): functools.partial(contenders.omnistage, name)
            for name in (native_connectors.TCP, *shared)
        },
        **{(UPSTREAM, name): functools.partial(contenders.upstream, name) for name in shared},
    }


def _turn(side: Callable[[Peer], None], payload: NDArray[np.float32], echoes: bool) -> float:
    context = multiprocessing.get_context("fork")
    results, report = context.Pipe(duplex=False)
    trials = [
        Peer(payload, echoes, leads, pipe) for leads, pipe in zip((True, False), context.Pipe(), strict=True)
    ]
    pair = [context.Process(target=_play, args=(side, trial, report)) for trial in trials]
    for process in pair:
        process.start()
    try:
        if not results.poll(_TURN_SECONDS) or (seconds := results.recv()) is None:
            raise SystemExit(f"{side} did not finish")
        return float(seconds)
    finally:
        for process in pair:
            process.join(1)
            process.kill()


def _play(side: Callable[[Peer], None], trial: Peer, report: Connection) -> None:
    try:
        side(trial)
    except BaseException:
        traceback.print_exc()
        report.send(None)
    else:
        if trial.leads:
            report.send(statistics.median(trial.seconds))
    # Upstream's connectors leave threads that would be waited for.
    os._exit(0)


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(_hold(EVENTS[sys.argv[1]])))
