"""Recommends the replica count of one OmniStage from its inputs over time. It reads no clock.

Load is evaluated one interval at a time. Two saturated intervals in a row add replicas at once. Replicas are
removed only when they have not been needed for the whole stabilization window. A new `Recommender` has no
history, and so it removes nothing at first.
"""

import math
from typing import NamedTuple

from omnistage_api.v1alpha1.policies import Autoscaling
from omnistage_operator.autoscaling import load_metrics
from omnistage_operator.autoscaling.load_metrics import LoadMetrics, Saturation
from omnistage_operator.autoscaling.scaling_inputs import ScalingInputs
from omnistage_operator.autoscaling.stabilization import StabilizationWindow

# After this many intervals with no usable metrics, the pipeline's owner is warned.
_MAX_UNKNOWN_INTERVALS = 3
# A queue that has shrunk to less than this fraction of its length is being cleared by the existing replicas.
_SHRINKING_FRACTION = 0.98


class Recommendation(NamedTuple):
    """The replica count that an OmniStage should have, and why."""

    replicas: int
    why: str = ""
    """If the count does not change, this is set only if the pipeline's owner should get a warning."""


def interval(policy: Autoscaling) -> float:
    """Return the seconds between evaluations. They are enough to measure a wait of `queueWaitSeconds`."""
    return max(min(policy.scale_down_seconds / 3, 10), 2, 2 * policy.queue_wait_seconds)


class Recommender:
    """The autoscaler's history of one OmniStage, from which it makes each recommendation."""

    def __init__(self, first: ScalingInputs, now: float) -> None:
        self._observed_replicas = first.replicas
        self._recommended_replicas = first.replicas
        self._window = StabilizationWindow(first.replicas, now)
        self._interval_start = now
        self._start_samples = first.samples
        self._saturated: dict[int | None, LoadMetrics] = {}
        """The load of each stage that was saturated in the last interval."""
        self._awake_since = now
        self._load_known_at = now
        self._keep_manual_count_until = -math.inf
        """The time until which the autoscaler keeps a replica count that someone else has set."""
        self._stale_counters_message: str | None = None
        """A message that names a pod whose counters did not advance in the last interval, or None."""

    def decide(self, inputs: ScalingInputs, now: float) -> Recommendation:
        """Record the latest inputs, and return the recommendation."""
        self._observe(inputs, now)
        recommendation = (
            _enforce_bounds(inputs) or self._scale_to_or_from_zero(inputs, now) or self._by_load(inputs, now)
        )
        # An HPA leaves a count of 0 alone, so nobody else would wake the stage.
        must_wake = not inputs.replicas and inputs.has_waiting_request
        is_load_unknown = now - self._load_known_at >= _MAX_UNKNOWN_INTERVALS * interval(inputs.policy)
        if inputs.competing_hpa and not must_wake:
            self._window = StabilizationWindow(inputs.replicas, now)
            why = f"the HorizontalPodAutoscaler {inputs.competing_hpa} is in charge of it"
            recommendation = Recommendation(inputs.replicas, why)
        elif is_load_unknown and not recommendation.why:
            why = f"its load is unknown, as {inputs.scrape_failure or self._stale_counters_message}"
            recommendation = Recommendation(inputs.replicas, why)
        if recommendation.replicas != inputs.replicas:
            self._recommended_replicas = recommendation.replicas
        return recommendation

    def _observe(self, inputs: ScalingInputs, now: float) -> None:
        if inputs.waking or not self._observed_replicas:
            # The client that woke the stage may have given up. The idle time starts again here, so the client
            # has `idleSeconds` to retry.
            self._awake_since = now
        if inputs.replicas != self._observed_replicas:
            self._observe_new_count(inputs, now)
        if not inputs.scrape_failure and not self._stale_counters_message:
            self._load_known_at = now

    def _observe_new_count(self, inputs: ScalingInputs, now: float) -> None:
        is_manual = inputs.replicas != self._recommended_replicas
        is_to_or_from_zero = not (inputs.replicas and self._observed_replicas)
        if is_manual:
            self._keep_manual_count_until = now + inputs.policy.scale_down_seconds
        if is_manual or is_to_or_from_zero:
            self._window = StabilizationWindow(inputs.replicas, now)
        else:
            self._window.record_scaling(inputs.policy, self._observed_replicas, inputs.replicas, now)
        self._saturated = {}
        self._stale_counters_message = None
        self._observed_replicas = inputs.replicas
        self._recommended_replicas = inputs.replicas

    def _scale_to_or_from_zero(self, inputs: ScalingInputs, now: float) -> Recommendation | None:
        policy = inputs.policy
        if not inputs.replicas:
            return (
                Recommendation(1, "a request is waiting for it")
                if inputs.has_waiting_request
                else Recommendation(0)
            )
        if policy.min_replicas or not inputs.can_scale_to_zero or now < self._keep_manual_count_until:
            return None
        if min(inputs.idle_seconds, now - self._awake_since) >= policy.idle_seconds:
            return Recommendation(0, f"the pipeline has had no request for {policy.idle_seconds} s")
        return None

    def _by_load(self, inputs: ScalingInputs, now: float) -> Recommendation:
        """Evaluate the current interval if it has ended, and start the next."""
        if now - self._interval_start < interval(inputs.policy):
            return Recommendation(inputs.replicas)
        start_samples = self._start_samples
        self._start_samples = inputs.samples
        self._interval_start = now

        by_target = load_metrics.between(start_samples, inputs.samples)
        is_steady = inputs.samples.keys() == start_samples.keys() and not inputs.rolling
        is_complete = bool(by_target) and by_target.keys() == inputs.samples.keys()
        stale = [target for target in inputs.samples if target in start_samples and target not in by_target]
        self._stale_counters_message = (
            f"the load counters of {stale[0].pod} do not advance" if stale else None
        )

        stages = load_metrics.by_stage(by_target)
        saturations = {}
        for stage_id, metrics in stages.items():
            if saturation := load_metrics.saturation(metrics, inputs.policy.queue_wait_seconds):
                saturations[stage_id] = saturation
        saturated_before = self._saturated
        self._saturated = {stage_id: stages[stage_id] for stage_id in saturations} if is_steady else {}

        if is_steady and is_complete and not saturations:
            self._window.record_load(inputs.policy, inputs.replicas, stages.values(), now)
            return self._scale_down(inputs, now)
        self._window.record_need(inputs.replicas, now)
        sustained = [
            saturations[stage_id]
            for stage_id, metrics in self._saturated.items()
            if _is_sustained(saturated_before.get(stage_id), metrics)
        ]
        if not sustained:
            return Recommendation(inputs.replicas)
        self._window.record_saturation(inputs.ready, stages.values(), now)
        return self._scale_up(inputs, max(sustained), now)

    def _scale_up(self, inputs: ScalingInputs, saturation: Saturation, now: float) -> Recommendation:
        replicas = inputs.replicas
        are_replicas_starting = inputs.ready + inputs.failing < replicas
        if are_replicas_starting or now < self._keep_manual_count_until:
            return Recommendation(replicas)
        if replicas == inputs.policy.max_replicas:
            return Recommendation(replicas, "it is a bottleneck, but that is its maxReplicas")
        if inputs.failing > inputs.ready:
            return Recommendation(replicas, "it is a bottleneck, but most of its replicas keep failing")
        missing = max(math.ceil(saturation.needed_replicas) - inputs.ready, 1)
        # Clients that retry make the need look larger than it is, so one step adds at most as many replicas
        # as are ready, or two if that is more.
        added = min(missing, max(inputs.ready, 2))
        return Recommendation(min(replicas + added, inputs.policy.max_replicas), saturation.why)

    def _scale_down(self, inputs: ScalingInputs, now: float) -> Recommendation:
        enough = self._window.stabilized_replicas(inputs.policy, now)
        if enough >= inputs.replicas:
            return Recommendation(inputs.replicas)
        seconds = self._window.seconds(inputs.policy)
        return Recommendation(enough, f"that would have been enough for {seconds} s")


def _enforce_bounds(inputs: ScalingInputs) -> Recommendation | None:
    if inputs.replicas < inputs.policy.min_replicas:
        return Recommendation(inputs.policy.min_replicas, "that is its minReplicas")
    if inputs.replicas > inputs.policy.max_replicas:
        return Recommendation(inputs.policy.max_replicas, "that is its maxReplicas")
    return None


def _is_sustained(before: LoadMetrics | None, current: LoadMetrics) -> bool:
    """Return whether a stage was saturated in the interval before too, and its queue is not shrinking.

    A queued request is never moved to another replica, so a queue can remain after there are enough replicas
    again.
    """
    return before is not None and current.queued >= _SHRINKING_FRACTION * before.queued
