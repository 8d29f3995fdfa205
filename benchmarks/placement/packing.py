"""How many GPUs end up in whole pipelines, when pipelines arrive one by one and not all can fit"""

import functools
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from benchmarks.placement.clusters import WAYS, BenchmarkCluster, Widths, started
from omnistage_api import Json
from omnistage_operator import kube, names
from tests.support import objects

MIXED: list[Widths] = [*[[1]] * 6, *[[1, 1]] * 3, [2, 2], [8], *[[2, 4]] * 2]

_SEEDS = range(4)


def measure() -> Iterator[Json]:
    with started() as rig:
        yield from _fill(rig)


def _fill(rig: BenchmarkCluster) -> Iterator[Json]:
    for label, fleet, pipelines in [("4 x 8, mixed", [8] * 4, MIXED), *map(_seeded, _SEEDS)]:
        rig.set_nodes([objects.gpus(f"n{index}", "H100", count) for index, count in enumerate(fleet)])
        row: Json = {"fleet": label, "GPUs": sum(fleet)}
        for way, build in WAYS.items():
            with rig.namespace() as space:
                for index, widths in enumerate(pipelines):
                    space.apply(*build(f"p{index}", widths))
                    space.until(functools.partial(_is_decided, space, f"p{index}", len(widths) + 1))
                row[f"{way} serving"], row[f"{way} stranded"] = _count(space.list("pods"), pipelines)
        yield row


def _seeded(seed: int) -> tuple[str, list[int], list[Widths]]:
    dice = random.Random(seed)
    fleet = [dice.choice([4, 8, 8]) for _ in range(5)]
    pipelines: list[Widths] = []
    while sum(map(sum, pipelines)) < 1.2 * sum(fleet):
        pipelines.append(dice.choice(MIXED[5:]))
    return f"seed {seed}", fleet, pipelines


def _is_decided(space: Any, name: str, pod_count: int) -> bool:
    """Whether the scheduler has judged each of the pipeline's pods, or Omnistage has found it no room."""
    pods = space.list("pods", f"{names.PIPELINE}={name}")
    own = (body for body in space.list("omnipipelines") if kube.name_of(body) == name)
    waits = any(kube.condition(body, "Placed").get("reason") == "NoRoom" for body in own)
    return waits or sum(bool(kube.condition(pod, "PodScheduled")) for pod in pods) == pod_count


def _count(pods: list[Json], pipelines: Sequence[Widths]) -> tuple[int, int]:
    held: dict[str, int] = defaultdict(int)
    for pod in pods:
        limits = pod["spec"]["containers"][0]["resources"].get("limits", {})
        held[kube.label(pod, names.PIPELINE)] += (
            int(limits.get(objects.GPU, 0)) if pod["spec"].get("nodeName") else 0
        )
    by_wholeness: Counter[bool] = Counter()
    for index, widths in enumerate(pipelines):
        by_wholeness[held[f"p{index}"] == sum(widths)] += held[f"p{index}"]
    return by_wholeness[True], by_wholeness[False]
