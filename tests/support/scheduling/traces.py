"""Traces: a fleet of nodes, and the pipelines that arrive at it. All times are in seconds."""

import math
import random
from typing import NamedTuple

MINUTE = 60
HOUR = 3600
MEAN_LIFETIME = 10 * HOUR
LIFETIME_SIGMA = 1.2
WEIGHT_BY_SHAPE = {(1,): 30, (1, 1): 20, (2,): 12, (2, 2): 10, (4,): 8, (2, 4): 8, (4, 4): 5, (8,): 7}


class Node(NamedTuple):
    """A node with GPUs of one vendor."""

    name: str
    gpus: int = 8
    platform: str = "cuda"


class Arrival(NamedTuple):
    """A pipeline that is submitted, and that is deleted once it has served for its lifetime."""

    name: str
    time: float
    lifetime: float
    shape: tuple[int, ...]
    """The GPUs of each stage."""
    priority: int = 0
    platforms: tuple[str, ...] = ("cuda",)
    """In order of preference."""
    replicas: int = 1
    """Of each stage. This field and those below are only for Omnistage's scheduler."""
    is_movable: bool = True
    is_foreign: bool = False
    """Whether it is no pipeline, but a single pod of another workload."""


class Trace(NamedTuple):
    """The nodes, and the arrivals in the order of their times."""

    nodes: list[Node]
    arrivals: list[Arrival]


def fleet(count, platforms=("cuda",)):
    """Return nodes of 8 GPUs, divided equally between the platforms."""
    return [Node(f"n{index:02}", 8, platforms[index * len(platforms) // count]) for index in range(count)]


def generate(seed, nodes, count, load, priorities=(0,)):
    """Return a trace with Poisson arrivals and log-normal lifetimes, which ask for `load` of the GPUs.

    Each pipeline has one of `priorities`, with equal chances, and may use any of the nodes' platforms.
    """
    dice = random.Random(seed)
    shapes = list(WEIGHT_BY_SHAPE)
    weights = list(WEIGHT_BY_SHAPE.values())
    mean_gpus = sum(sum(shape) * weight for shape, weight in WEIGHT_BY_SHAPE.items()) / sum(weights)
    rate = load * sum(node.gpus for node in nodes) / (mean_gpus * MEAN_LIFETIME)
    mu = math.log(MEAN_LIFETIME) - LIFETIME_SIGMA**2 / 2
    platforms = tuple(dict.fromkeys(node.platform for node in nodes))
    arrivals = []
    time = 0
    for index in range(count):
        time += dice.expovariate(rate)
        lifetime = dice.lognormvariate(mu, LIFETIME_SIGMA)
        (shape,) = dice.choices(shapes, weights)
        (priority,) = dice.choices(priorities)
        arrivals.append(Arrival(f"p{index}", time, lifetime, shape, priority, platforms))
    return Trace(nodes, arrivals)
