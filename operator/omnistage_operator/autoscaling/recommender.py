"""Decides one OmniStage's count from its situations over time. It does no I/O, and reads no clock.

Load is judged an interval at a time. Two strained intervals in a row add replicas at once; replicas go only
when `history` has found them spare for a long while. A new Scaler knows nothing, and so removes nothing.
"""

import math
from typing import NamedTuple

from omnistage_api.v1alpha1.policies import Autoscaling
from omnistage_operator.autoscaling import load_metrics
from omnistage_operator.autoscaling.load_metrics import LoadMetrics, Saturation
from omnistage_operator.autoscaling.scaling_inputs import ScalingInputs
from omnistage_operator.autoscaling.stabilization import StabilizationWindow

_SILENT_INTERVALS = 3
# A queue that has shrunk to less than this is being worked off by the replicas that there are.
_SHRINKING = 0.98


class Recommendation(NamedTuple):
    replicas: int
    why: str = ""
    """For a count that stays, it is set only if the pipeline's owner should hear of it."""


def interval(policy: Autoscaling) -> float:
    """Long enough for a wait of more than `queueWaitSeconds` to show in it."""
    return max(min(policy.scale_down_seconds / 3, 10), 2, 2 * policy.queue_wait_seconds)


class Recommender:
    def __init__(self, first: ScalingInputs, now: float) -> None:
        self._count = self._asked = first.replicas
        self._history = StabilizationWindow(first.replicas, now)
        self._opened, self._opening = now, first.samples
        self._strained: dict[int | None, LoadMetrics] = {}
        """The stages that were short in the last interval."""
        self._up_since = self._heard = now
        self._stands_until = -math.inf
        self._stale: str | None = None

    def decide(self, inputs: ScalingInputs, now: float) -> Recommendation:
        self._follow(inputs, now)
        decision = self._bounded(inputs) or self._asleep(inputs, now) or self._by_load(inputs, now)
        if inputs.competing_hpa and (inputs.replicas or not inputs.has_waiting_request):
            # An HPA leaves a count of 0 alone, so nobody else would wake the stage.
            self._history = StabilizationWindow(inputs.replicas, now)
            decision = Recommendation(
                inputs.replicas, f"the HorizontalPodAutoscaler {inputs.competing_hpa} is in charge of it"
            )
        elif not decision.why and now - self._heard >= _SILENT_INTERVALS * interval(inputs.policy):
            decision = Recommendation(
                inputs.replicas, f"its load is unknown, as {inputs.silence or self._stale}"
            )
        if decision.replicas != inputs.replicas:
            self._asked = decision.replicas
        return decision

    def _follow(self, inputs: ScalingInputs, now: float) -> None:
        if inputs.waking or not self._count:
            # The client that woke it may have given up. It gets `idleSeconds` from now to come back.
            self._up_since = now
        if inputs.replicas != self._count:
            if inputs.replicas != self._asked:
                self._stands_until = now + inputs.policy.scale_down_seconds
                self._history = StabilizationWindow(inputs.replicas, now)
            elif inputs.replicas and self._count:
                self._history.changed(inputs.policy, self._count, inputs.replicas, now)
            else:
                self._history = StabilizationWindow(inputs.replicas, now)
            self._strained, self._stale = {}, None
            self._count = self._asked = inputs.replicas
        if not inputs.silence and not self._stale:
            self._heard = now

    def _bounded(self, inputs: ScalingInputs) -> Recommendation | None:
        if inputs.replicas < inputs.policy.min_replicas:
            return Recommendation(inputs.policy.min_replicas, "that is its minReplicas")
        if inputs.replicas > inputs.policy.max_replicas:
            return Recommendation(inputs.policy.max_replicas, "that is its maxReplicas")
        return None

    def _asleep(self, inputs: ScalingInputs, now: float) -> Recommendation | None:
        if not inputs.replicas:
            return (
                Recommendation(1, "a request wants it") if inputs.has_waiting_request else Recommendation(0)
            )
        if inputs.policy.min_replicas or not inputs.can_scale_to_zero or now < self._stands_until:
            return None
        if min(inputs.idle_seconds, now - self._up_since) >= inputs.policy.idle_seconds:
            return Recommendation(0, f"the pipeline has had no request for {inputs.policy.idle_seconds} s")
        return None

    def _by_load(self, inputs: ScalingInputs, now: float) -> Recommendation:
        if now - self._opened < interval(inputs.policy):
            return Recommendation(inputs.replicas)
        measured = load_metrics.between(self._opening, inputs.samples)
        whole = bool(measured) and measured.keys() == inputs.samples.keys() == self._opening.keys()
        steady = inputs.samples.keys() == self._opening.keys() and not inputs.rolling
        stale = (source for source in inputs.samples if source in self._opening and source not in measured)
        self._stale = next((f"the totals of {source.pod} do not advance" for source in stale), None)
        self._opened, self._opening = now, inputs.samples
        stages, before = load_metrics.by_stage(measured), self._strained
        found = {
            key: load_metrics.saturation(each, inputs.policy.queue_wait_seconds)
            for key, each in stages.items()
        }
        strains = {key: strain for key, strain in found.items() if strain}
        self._strained = {key: stages[key] for key in strains if steady}
        if whole and steady and not strains:
            self._history.note(inputs.policy, inputs.replicas, stages.values(), now)
            return self._down(inputs, now)
        self._history.need(inputs.replicas, now)
        lasting = [strains[key] for key, each in self._strained.items() if _lasts(before.get(key), each)]
        if not lasting:
            return Recommendation(inputs.replicas)
        self._history.fell_short(inputs.ready, stages.values(), now)
        return self._up(inputs, max(lasting), now)

    def _up(self, inputs: ScalingInputs, strain: Saturation, now: float) -> Recommendation:
        count, most, ready = inputs.replicas, inputs.policy.max_replicas, inputs.ready
        if ready + inputs.failing < count or now < self._stands_until:
            return Recommendation(count)
        if count == most:
            return Recommendation(count, "it is a bottleneck, but that is its maxReplicas")
        if inputs.failing > ready:
            return Recommendation(count, "it is a bottleneck, but most of its replicas keep failing")
        # Clients that retry make the need look larger than it is, so one step at most doubles, or adds two.
        more = min(max(math.ceil(strain.needed_replicas) - ready, 1), max(ready, 2))
        return Recommendation(min(count + more, most), strain.why)

    def _down(self, inputs: ScalingInputs, now: float) -> Recommendation:
        enough = self._history.enough(inputs.policy, now)
        if enough >= inputs.replicas:
            return Recommendation(inputs.replicas)
        return Recommendation(
            enough, f"that would have been enough for {self._history.span(inputs.policy)} s"
        )


def _lasts(before: LoadMetrics | None, now: LoadMetrics) -> bool:
    """Requests stay with their replica, so a backlog outlives the shortage that caused it."""
    return before is not None and now.queued >= _SHRINKING * before.queued
