"""A chain of queues on virtual time, scaled by the real `Recommender` from simulated load counters."""

import heapq
import itertools
import random

from omnistage_api.contract.load import GatewayLoad, StageLoad
from omnistage_api.v1alpha1.policies import Autoscaling
from omnistage_operator.autoscaling.recommender import Recommender
from omnistage_operator.autoscaling.scaling_inputs import ScalingInputs
from omnistage_operator.autoscaling.scrape_targets import ScrapeTarget

GATEWAY = ScrapeTarget("gateway", ("gateway", 0), "", 9100)
_LONGEST_WAIT = 30
_TICK = 5


def policy(**fields):
    return Autoscaling.model_validate({"maxReplicas": 16, "scaleDownSeconds": 120} | fields)


class Replica:
    """Serves one request at a time. A request stays with the replica that it was given to."""

    def __init__(self, name, ready_at):
        self.target, self.ready_at = ScrapeTarget(name, (name, 0), "", 9100, 0), ready_at
        self.free_at, self.jobs = ready_at, []
        self.admitted = self.refused = self.busy = self.queued = 0

    def take(self, now, seconds):
        """When the request ends, or None if it is rejected."""
        start = max(now, self.free_at)
        if start - now > _LONGEST_WAIT:
            self.refused += 1
            return None
        self.admitted, self.free_at = self.admitted + 1, start + seconds
        self.jobs.append((now, start, self.free_at))
        return self.free_at

    def load(self, now):
        while self.jobs and self.jobs[0][2] <= now:
            came, start, end = self.jobs.pop(0)
            self.queued, self.busy = self.queued + start - came, self.busy + end - start
        return StageLoad(
            seconds=now - self.ready_at,
            open=len(self.jobs),
            admitted=self.admitted,
            refused=self.refused,
            busy_seconds=self.busy + sum(max(0, now - start) for _, start, _ in self.jobs),
            queue_seconds=self.queued + sum(min(now, start) - came for came, start, _ in self.jobs),
        )


class Stage:
    def __init__(self, seconds, count=1, start_seconds=10, capacity=100, **fields):
        """`seconds` is the work of one request, and `capacity` the replicas that can be placed."""
        self.seconds, self.start_seconds, self.capacity = seconds, start_seconds, capacity
        self.policy, self.count, self.recommender = policy(**fields), count, None
        self._names = map(str, itertools.count())
        self.replicas = [Replica(next(self._names), 0) for _ in range(count)]
        self.changes, self.warnings, self.wanted = [], set(), False

    @property
    def counts(self):
        return [count for _, count, _ in self.changes]

    def ready(self, now):
        return [replica for replica in self.replicas if replica.ready_at <= now]

    def take(self, now):
        self.wanted |= not (ready := self.ready(now))
        return min(ready, key=lambda replica: replica.free_at).take(now, self.seconds) if ready else None

    def samples(self, now):
        return {replica.target: replica.load(now) for replica in self.ready(now)}

    def scale(self, count, now):
        self.count = count
        del self.replicas[count:]
        while len(self.replicas) < min(count, self.capacity):
            self.replicas.append(Replica(next(self._names), now + self.start_seconds))

    def decide(self, now, gateways, **facts):
        ready = len(self.ready(now))
        seen = ScalingInputs(
            self.policy,
            self.count,
            ready,
            self.samples(now),
            gateways,
            has_waiting_request=self.wanted,
            **facts,
        )
        self.recommender, self.wanted = self.recommender or Recommender(seen, now), False
        count, why = self.recommender.decide(seen, now)
        if count != self.count:
            self.changes.append((now, count, why))
            self.scale(count, now)
        elif why:
            self.warnings.add(why)


class Chain:
    def __init__(self, *stages, seed=None):
        """With a seed, requests come at random. Otherwise they are evenly spaced."""
        self.stages, self.now = stages, 0
        self._random = None if seed is None else random.Random(seed)
        self._arrivals, self._last_end = [], 0

    def run(self, seconds, rate=0, **facts):
        """`rate` is in requests a second, and `facts` are further fields of every `ScalingInputs`."""
        at, end = self.now, self.now + seconds
        while rate and (at := at + (self._random.expovariate(rate) if self._random else 1 / rate)) < end:
            heapq.heappush(self._arrivals, (at, 0))
        while self.now < end:
            self.now += _TICK
            self._serve()
            idle = GatewayLoad(open=self._last_end > self.now, idle_seconds=max(0, self.now - self._last_end))
            waking = any(stage.count and not stage.ready(self.now) for stage in self.stages)
            for stage in self.stages:
                stage.decide(self.now, **{"gateways": {GATEWAY: idle}, "waking": waking} | facts)
        return self

    def request(self):
        heapq.heappush(self._arrivals, (self.now, 0))
        for stage in self.stages:
            stage.wanted = not stage.count
        return self

    def _serve(self):
        while self._arrivals and self._arrivals[0][0] <= self.now:
            at, index = heapq.heappop(self._arrivals)
            end = self.stages[index].take(at)
            self._last_end = max(self._last_end, end or at)
            if end and index + 1 < len(self.stages):
                heapq.heappush(self._arrivals, (end, index + 1))
