"""Gathers the inputs of a recommendation from a pipeline's objects and from its pods' `/load` responses."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from omnistage_api import GROUP, Json
from omnistage_api.contract.load import GatewayLoad, StageLoad
from omnistage_api.v1alpha1.policies import Autoscaling
from omnistage_api.v1alpha1.status import Reason
from omnistage_operator import kube
from omnistage_operator.autoscaling import scrape_targets
from omnistage_operator.autoscaling.load_metrics import Samples
from omnistage_operator.autoscaling.scrape_targets import ScrapeTarget
from omnistage_operator.health import diagnosis
from omnistage_operator.observed import ObservedState

GatewaySamples = Mapping[ScrapeTarget, GatewayLoad | str]
"""Each gateway's response to a scrape, or why it gave none."""

_ROLLOUT_ENDED = (Reason.COMPLETE, Reason.ROLLED_BACK)


@dataclass(frozen=True)
class ScalingInputs:
    """All that the replica count of one OmniStage depends on, at one moment."""

    policy: Autoscaling
    replicas: int
    """The count in the OmniStage's spec."""
    ready: int
    """The number of ready replicas."""
    samples: Samples
    """The latest `/load` responses of the ready replicas."""
    gateways: GatewaySamples
    """The latest `/load` responses of the gateways. Empty unless some OmniStage of the pipeline may scale to
    zero."""
    failing: int = 0
    """The number of replicas that are not ready because they have failed, as opposed to starting."""
    rolling: bool = False
    """Whether replicas are being replaced, so that their load says little about the new ones."""
    has_waiting_request: bool = False
    """Whether a request has found the stage with no replica."""
    waking: bool = False
    """Whether some OmniStage of the pipeline is scaling up from zero, and has no ready replica yet."""
    can_scale_to_zero: bool = True
    """False until the rollout of the current spec has ended."""
    competing_hpa: str | None = None
    """The name of a HorizontalPodAutoscaler that targets the OmniStage."""

    @property
    def idle_seconds(self) -> float:
        """For how long the pipeline has had no request. It is 0 unless every pod reports that it is idle."""
        if not self.samples:
            return 0
        if any(not isinstance(sample, StageLoad) or sample.open for sample in self.samples.values()):
            return 0
        return min(map(_idle_seconds, self.gateways.values()), default=0)

    @property
    def scrape_failure(self) -> str | None:
        """The first pod that did not respond, and why. Gateways count only if the stage may scale to zero."""
        responses: list[tuple[ScrapeTarget, object]] = list(self.samples.items())
        if not self.policy.min_replicas:
            responses += self.gateways.items()
        for target, response in responses:
            if isinstance(response, str):
                return f"{target.pod} {response}"
        return None


@dataclass(frozen=True)
class AutoscaledPipeline:
    """The objects of one pipeline, as the autoscaler reads them."""

    pipeline: Json
    observed: ObservedState
    hpas: Iterable[Json] = ()
    """The HorizontalPodAutoscalers of its namespace."""

    @cached_property
    def stages(self) -> Sequence[Json]:
        """The OmniStages to autoscale. There are none while the pipeline is suspended, so its counts stay."""
        if self.pipeline["spec"].get("suspend"):
            return []
        stages = scrape_targets.stages(self.pipeline, self.observed)
        return [stage for stage in stages if stage["spec"].get("autoscaling")]

    def stage_targets(self) -> list[ScrapeTarget]:
        return [target for stage in self.stages for target in scrape_targets.for_stage(stage, self.observed)]

    def gateway_targets(self) -> list[ScrapeTarget]:
        """Return the ready gateways, which are scraped only if some stage may scale to zero."""
        if not self._scale_to_zero_stages:
            return []
        pods = scrape_targets.gateway_pods(self.pipeline, self.observed)
        return [scrape_targets.for_gateway(pod) for pod in pods if pod.ready]

    def inputs_for(self, stage: Json, samples: Samples, gateways: GatewaySamples) -> ScalingInputs:
        """Return the inputs for one of `stages`, given the samples from all the pipeline's targets."""
        stage_policy = policy(stage)
        replicas = stage["spec"]["replicas"]
        live = [replica for replica in scrape_targets.replicas(stage, self.observed) if replica.live]
        revisions = {replica.revision for replica in live}
        requested = _requested_stage_ids(gateways, stage_policy)
        return ScalingInputs(
            policy=stage_policy,
            replicas=replicas,
            ready=self._ready_count(stage),
            samples={target: samples[target] for target in scrape_targets.for_stage(stage, self.observed)},
            gateways=gateways,
            failing=sum(map(diagnosis.is_failing, live)),
            rolling=len(live) > replicas or len(revisions) > 1,
            has_waiting_request=not requested.isdisjoint(stage["spec"]["stageIds"]),
            waking=any(map(self._is_waking, self._scale_to_zero_stages)),
            can_scale_to_zero=self._has_rollout_ended(),
            competing_hpa=competing_hpa(stage, self.hpas),
        )

    @cached_property
    def _scale_to_zero_stages(self) -> Sequence[Json]:
        return [stage for stage in self.stages if not policy(stage).min_replicas]

    def _ready_count(self, stage: Json) -> int:
        return sum(replica.ready for replica in scrape_targets.replicas(stage, self.observed))

    def _is_waking(self, stage: Json) -> bool:
        return bool(stage["spec"]["replicas"]) and not self._ready_count(stage)

    def _has_rollout_ended(self) -> bool:
        progressing = kube.condition(self.pipeline, "Progressing")
        is_current = progressing.get("observedGeneration") == self.pipeline["metadata"]["generation"]
        return is_current and progressing["status"] == "False" and progressing["reason"] in _ROLLOUT_ENDED


def policy(stage: Json) -> Autoscaling:
    """Return the `autoscaling` of an OmniStage that has it."""
    return Autoscaling.model_validate(stage["spec"]["autoscaling"])


def competing_hpa(stage: Json, hpas: Iterable[Json]) -> str | None:
    """Return the name of a HorizontalPodAutoscaler that targets the OmniStage.

    `hpas` must be those of the OmniStage's namespace.
    """

    def targets_stage(hpa: Json) -> bool:
        target = hpa["spec"]["scaleTargetRef"]
        group = target.get("apiVersion", "").partition("/")[0]
        return (group, target["kind"], target["name"]) == (GROUP, "OmniStage", kube.name_of(stage))

    return min(map(kube.name_of, filter(targets_stage, hpas)), default=None)


def _idle_seconds(sample: GatewayLoad | str) -> float:
    return sample.idle_seconds if isinstance(sample, GatewayLoad) and not sample.open else 0


def _requested_stage_ids(gateways: GatewaySamples, stage_policy: Autoscaling) -> set[int]:
    """Return the stages that a request has found with no replica.

    A gateway may remember such a request for longer than it takes the stage to wake and become idle again. So
    a gateway that has been idle for `idleSeconds` is ignored.
    """
    stage_ids: set[int] = set()
    for sample in gateways.values():
        if isinstance(sample, GatewayLoad) and sample.idle_seconds < stage_policy.idle_seconds:
            stage_ids.update(sample.wanted)
    return stage_ids
