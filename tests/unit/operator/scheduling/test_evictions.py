"""The cheapest evictions that cover a shortage, compared with trying every set."""

import itertools
import random

import pytest

from omnistage_operator.capacity.usage import Reservation
from omnistage_operator.scheduling import evictions
from omnistage_operator.scheduling.nominations import Displacement


def victim(name, devices, priority=0, kind="Pipeline", cpu=0):
    frees = {("a", ("Pod", "default", name, name)): Reservation("a", {"gpu": devices, "cpu": cpu})}
    return Displacement(kind, ("default", name), (name,), frees, priority, devices)


def chosen(gpus, *options):
    found = evictions.cheapest({("a", "gpu"): gpus}, options, lambda _: True)
    return found and sorted(one.replicas[0] for one in found)


def test_the_fewest_devices_are_taken():
    assert chosen(3, victim("two", 2), victim("also two", 2), victim("three", 3)) == ["three"]


def test_of_equally_many_devices_the_fewest_pipelines_are_taken():
    assert chosen(2, victim("one", 1), victim("also one", 1), victim("two", 2)) == ["two"]


def test_a_lower_priority_counts_for_more_than_fewer_devices():
    assert chosen(1, victim("small", 1, priority=5), victim("large", 4, priority=1)) == ["large"]


def test_a_surplus_replica_goes_before_a_pipeline_of_lower_priority():
    assert chosen(1, victim("whole", 1), victim("surplus", 2, priority=5, kind="Replica")) == ["surplus"]


def test_nothing_is_chosen_if_everything_is_too_little():
    assert chosen(4, victim("one", 1), victim("two", 2)) is None


@pytest.mark.parametrize("seed", range(40))
def test_no_other_set_is_cheaper(seed):
    draw = random.Random(seed)
    options = [
        victim(
            str(index),
            draw.randint(0, 4),
            draw.randint(0, 2),
            draw.choice(["Pipeline", "Replica"]),
            draw.randint(0, 3),
        )
        for index in range(6)
    ]
    shortage = {("a", "gpu"): draw.randint(1, 8), ("a", "cpu"): draw.randint(1, 4)}
    sets = (subset for size in range(7) for subset in itertools.combinations(options, size))
    costs = [evictions.cost(subset) for subset in sets if not evictions.remaining(shortage, subset)]
    found = evictions.cheapest(shortage, options, lambda _: True)
    assert (found and evictions.cost(found)) == min(costs, default=None)
