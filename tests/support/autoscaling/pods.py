"""Loopback servers that stand in for the pods' `/load`, and the objects that lead the autoscaler to them."""

import contextlib
import copy
import time

from aiohttp import web

from tests.support.operator.simulated_cluster import Simulation


class LoadCounters:
    """A stage's load counters, which grow at the rates that a test sets."""

    def __init__(self, clock=time.monotonic, **rates):
        self.rates, self._clock, self._last = rates, clock, clock()
        self._totals = dict.fromkeys(("seconds", "admitted", "refused", "busy_seconds", "queue_seconds"), 0)

    def __call__(self):
        before, self._last = self._last, self._clock()
        for key, rate in (self.rates | {"seconds": 1}).items():
            self._totals[key] += rate * (self._last - before)
        counts = {key: round(self._totals[key]) for key in ("admitted", "refused")}
        return self._totals | counts | {"open": round(self.rates.get("queue_seconds", 0))}


SATURATED = {"admitted": 1, "busy_seconds": 1, "queue_seconds": 2}


@contextlib.asynccontextmanager
async def serving(handler, host="127.0.0.1", port=0):
    """Yields the port."""
    runner = web.ServerRunner(web.Server(handler), shutdown_timeout=0.01)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port).start()
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


def running(manifest, *nodes):
    simulation = Simulation(manifest, *nodes)
    simulation.settle()
    return simulation


def objects(simulation):
    """The pipeline and then its children, with gateway pods as a ReplicaSet would have made them."""
    seen, found = simulation.observed, copy.deepcopy([simulation.body, *simulation.children])
    for body in found:
        if deployment := body["metadata"].get("generateName"):
            owner = {"kind": "ReplicaSet", "name": f"{deployment}-5d8f", "controller": True}
            body["metadata"] |= {"namespace": "default", "ownerReferences": [owner]}
            body["spec"] |= seen.find("Deployment", deployment)["spec"]["template"]["spec"]
    return found
