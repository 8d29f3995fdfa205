"""The parts of a spec that say how a pipeline is run: how it is rolled out, drained, scaled and traced."""

from typing import Literal, Self

from pydantic import ConfigDict, Field, model_validator

from omnistage_api.v1alpha1 import base
from omnistage_api.v1alpha1.deploy import MAX_REPLICAS

_DAY = 86400
INVERTED = "minReplicas is above maxReplicas; lower the one or raise the other"


class Rollout(base.CamelModel):
    """How pods are replaced, for a change to the spec or for a node drain."""

    when_no_room: Literal["Wait", "Replace"] = "Wait"
    """What to do when a change can be made only by stopping a stage's last ready replica first. `Wait` goes
    on serving as before, and says so in the status. `Replace` makes the change, with downtime."""
    deadline_seconds: int | None = Field(None, ge=10, le=7 * _DAY)
    """How long new pods may take to turn ready before the pipeline goes back to the spec that last served.
    Unset, it follows from `startupTimeoutSeconds`."""
    node_drain_timeout_seconds: int = Field(600, ge=0, le=7 * _DAY)
    """How long the last ready replica of a stage or a gateway may hold a drain of its node, counted from the
    cordon. After that it may be evicted, even if no replacement is ready. With 0, the pipeline has no
    PodDisruptionBudget."""


class Timeouts(base.CamelModel):
    """The time limits that stages and gateways apply to their own work."""

    drain_seconds: int = Field(60, ge=0, le=_DAY)
    """How long a stopping stage, cell or gateway goes on serving its open requests."""
    video_drain_seconds: int = Field(600, ge=0, le=_DAY)
    """How long a stopping pod waits for its video jobs to end and to be fetched."""
    stall_seconds: int = Field(300, ge=2, le=_DAY)
    """How long an engine that has work may make no progress before it is restarted. Each token, chunk or
    denoising step is progress."""
    queue_seconds: int = Field(30, ge=1, le=_DAY)
    """The longest wait for its turn that a request is admitted to. Beyond it the answer is 429."""


class Autoscaling(base.CamelModel):
    """The bounds and thresholds by which a stage or a cell is scaled."""

    model_config = ConfigDict(
        json_schema_extra=base.rules(
            (".minReplicas", "!has(self.minReplicas) || self.minReplicas <= self.maxReplicas", INVERTED)
        )
    )

    min_replicas: int = Field(1, ge=0, le=MAX_REPLICAS)
    """With 0, its devices are freed once the pipeline has been idle for `idleSeconds`."""
    max_replicas: int = Field(ge=1, le=MAX_REPLICAS)
    """The most that it is scaled up to."""
    queue_wait_seconds: float = Field(0.5, gt=0, le=_DAY)
    """The mean wait for a turn above which replicas are added."""
    scale_down_seconds: int = Field(300, ge=5, le=_DAY)
    """How long fewer replicas must have been enough before any is removed."""
    idle_seconds: int = Field(900, ge=5, le=7 * _DAY)
    """How long the pipeline must have had no request before this goes to a `minReplicas` of 0."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.min_replicas > self.max_replicas:
            raise ValueError(INVERTED)
        return self


class Tracing(base.CamelModel):
    """Where traces are sent, and how many."""

    endpoint: str = Field(pattern=r"^https?://[^\s/@?#]+(/[^\s?#]*)?$", max_length=2048)
    """The base URL of an OTLP/HTTP collector, such as `http://collector.monitoring:4318`."""
    sample_ratio: float = Field(1, ge=0, le=1)
    """The share of requests that are traced, among those whose client has not decided that."""

    def variables(self) -> dict[str, str]:
        return {
            "OTEL_EXPORTER_OTLP_ENDPOINT": self.endpoint,
            "OTEL_TRACES_SAMPLER": "parentbased_traceidratio",
            "OTEL_TRACES_SAMPLER_ARG": str(self.sample_ratio),
        }
