"""All that bears on one OmniStage's count at one moment, gathered from objects and from pods' answers."""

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

Gateways = Mapping[ScrapeTarget, GatewayLoad | str]

_AT_REST = (Reason.COMPLETE, Reason.ROLLED_BACK)


@dataclass(frozen=True)
class ScalingInputs:
    policy: Autoscaling
    replicas: int
    """The count that is asked for."""
    ready: int
    samples: Samples
    """From the ready replicas."""
    gateways: Gateways
    """Asked only where some role may sleep."""
    failing: int = 0
    """The replicas that are not ready because they have failed, as opposed to starting."""
    rolling: bool = False
    """Whether replicas are being replaced, so that their figures say little about those to come."""
    has_waiting_request: bool = False
    """Whether a request has found it with no replica."""
    waking: bool = False
    """Whether some role of the pipeline that may sleep is to be up, and is not yet."""
    can_scale_to_zero: bool = True
    """Not while a revision has yet to serve."""
    competing_hpa: str | None = None
    """The HorizontalPodAutoscaler that targets it."""

    @property
    def idle_seconds(self) -> float:
        """None has passed for a pod that does not say so."""
        if not self.samples or any(not isinstance(e, StageLoad) or e.open for e in self.samples.values()):
            return 0
        answers = self.gateways.values()
        idle = (e.idle_seconds if isinstance(e, GatewayLoad) and not e.open else 0 for e in answers)
        return min(idle, default=0)

    @property
    def silence(self) -> str | None:
        """The first pod that gave no answer, and why."""
        answers = [*self.samples.items(), *(self.gateways.items() if not self.policy.min_replicas else ())]
        return next((f"{source.pod} {each}" for source, each in answers if isinstance(each, str)), None)


@dataclass(frozen=True)
class AutoscaledPipeline:
    """One pipeline's objects."""

    pipeline: Json
    observed: ObservedState
    hpas: Iterable[Json] = ()

    @cached_property
    def stages(self) -> Sequence[Json]:
        """Those that are autoscaled now. A suspended pipeline keeps its counts."""
        own = (
            []
            if self.pipeline["spec"].get("suspend")
            else scrape_targets.stages(self.pipeline, self.observed)
        )
        return [stage for stage in own if stage["spec"].get("autoscaling")]

    @cached_property
    def sleepers(self) -> Sequence[Json]:
        return [stage for stage in self.stages if not policy(stage).min_replicas]

    def stage_targets(self) -> list[ScrapeTarget]:
        return [source for stage in self.stages for source in scrape_targets.for_stage(stage, self.observed)]

    def gateway_targets(self) -> list[ScrapeTarget]:
        pods = scrape_targets.gateway_pods(self.pipeline, self.observed) if self.sleepers else ()
        return [scrape_targets.for_gateway(pod) for pod in pods if pod.ready]

    def inputs_for(self, stage: Json, samples: Samples, gateways: Gateways) -> ScalingInputs:
        count, ready = stage["spec"]["replicas"], self._ready(stage)
        live = [each for each in scrape_targets.replicas(stage, self.observed) if each.live]
        # A gateway remembers whom it turned away, maybe for longer than it takes to wake and fall idle again.
        idle = policy(stage).idle_seconds
        lively = (
            each for each in gateways.values() if isinstance(each, GatewayLoad) and each.idle_seconds < idle
        )
        wanted = {stage_id for each in lively for stage_id in each.wanted}
        return ScalingInputs(
            policy=policy(stage),
            replicas=count,
            ready=ready,
            samples={source: samples[source] for source in scrape_targets.for_stage(stage, self.observed)},
            gateways=gateways,
            failing=sum(map(diagnosis.is_failing, live)),
            rolling=len(live) > count or len({each.revision for each in live}) > 1,
            has_waiting_request=not wanted.isdisjoint(stage["spec"]["stageIds"]),
            waking=any(each["spec"]["replicas"] and not self._ready(each) for each in self.sleepers),
            can_scale_to_zero=self._has_served(),
            competing_hpa=competing_hpa(stage, self.hpas),
        )

    def _ready(self, stage: Json) -> int:
        return sum(each.ready for each in scrape_targets.replicas(stage, self.observed))

    def _has_served(self) -> bool:
        progress = kube.condition(self.pipeline, "Progressing")
        current = progress.get("observedGeneration") == self.pipeline["metadata"]["generation"]
        return current and progress["status"] == "False" and progress["reason"] in _AT_REST


def policy(stage: Json) -> Autoscaling:
    return Autoscaling.model_validate(stage["spec"]["autoscaling"])


def competing_hpa(stage: Json, hpas: Iterable[Json]) -> str | None:
    """Of the HorizontalPodAutoscalers in its namespace, the name of one that targets it."""

    def aims_here(hpa: Json) -> bool:
        target = hpa["spec"]["scaleTargetRef"]
        group = target.get("apiVersion", "").partition("/")[0]
        return (group, target["kind"], target["name"]) == (GROUP, "OmniStage", kube.name_of(stage))

    return min(map(kube.name_of, filter(aims_here, hpas)), default=None)
