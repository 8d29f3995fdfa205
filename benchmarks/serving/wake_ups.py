"""The least delay that four hops can have here: bare processes that pass the time along, 50 times a second"""

import itertools
import multiprocessing
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection

import numpy as np

from benchmarks.figures import Spread
from omnistage_api import Json

HOPS = 4
ROUNDS = 4
MESSAGES = 300
INTERVAL = 0.02


def measure() -> Iterator[Json]:
    medians, tails = np.percentile([_delays() for _ in range(ROUNDS)], [50, 99], axis=1) * 1000
    yield {"What": f"{HOPS} pipes", "Median delay, ms": Spread.of(medians), "p99 delay, ms": Spread.of(tails)}


def _delays() -> list[float]:
    context = multiprocessing.get_context("fork")
    pipes = [context.Pipe(duplex=False) for _ in range(HOPS)]
    context.Process(target=_send_times, args=[pipes[0][1]]).start()
    for (source, _), (_, target) in itertools.pairwise(pipes):
        context.Process(target=_forward, args=[source, target]).start()
    sent = (pipes[-1][0].recv() for _ in range(MESSAGES))
    return [time.monotonic() - sent_at for sent_at in sent]


def _send_times(target: Connection) -> None:
    for _ in range(MESSAGES):
        time.sleep(INTERVAL)
        target.send(time.monotonic())


def _forward(source: Connection, target: Connection) -> None:
    for _ in range(MESSAGES):
        target.send_bytes(source.recv_bytes())
