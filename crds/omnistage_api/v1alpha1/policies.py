"""The parts of a spec that say how a pipeline is rolled out, drained, scaled and traced."""

from typing import Literal, Self

from pydantic import ConfigDict, Field, model_validator

from omnistage_api.v1alpha1 import base
from omnistage_api.v1alpha1.deploy import MAX_REPLICAS

_DAY = 86400
_MIN_ABOVE_MAX = "minReplicas is above maxReplicas; lower minReplicas or raise maxReplicas"


class Rollout(base.CamelModel):
    """How pods are replaced, for a change to the spec or for a node drain."""

    when_no_room: Literal["Wait", "Replace"] = "Wait"
    """What to do when there is capacity for a change only if a stage's last ready replica is stopped first.
    `Wait` keeps the old pods serving, and reports that in the status. `Replace` makes the change, with
    downtime."""
    deadline_seconds: int | None = Field(None, ge=10, le=7 * _DAY)
    """The progress deadline: how long new pods may take to become ready before the pipeline is rolled back to
    its last known good spec. If unset, it is derived from `startupTimeoutSeconds`."""
    node_drain_timeout_seconds: int = Field(600, ge=0, le=7 * _DAY)
    """How long the last ready replica of a stage or a gateway may block a drain of its node, counted from
    when the node was cordoned. After that it may be evicted, even if no replacement is ready. If it is 0, the
    pipeline has no PodDisruptionBudget."""


class Timeouts(base.CamelModel):
    """The time limits that stages and gateways apply to their own work."""

    drain_seconds: int = Field(60, ge=0, le=_DAY)
    """How long a terminating stage, cell or gateway continues to serve its requests in flight."""
    video_drain_seconds: int = Field(600, ge=0, le=_DAY)
    """How long a terminating pod waits for its video jobs to finish and to be downloaded."""
    stall_seconds: int = Field(300, ge=2, le=_DAY)
    """How long an engine that has work may make no progress before it is restarted. Each token, chunk or
    denoising step counts as progress."""
    queue_seconds: int = Field(30, ge=1, le=_DAY)
    """The longest queue wait with which a request is admitted. A request that would wait longer is rejected
    with HTTP 429."""


class Autoscaling(base.CamelModel):
    """The bounds and thresholds by which a stage or a cell is scaled."""

    model_config = ConfigDict(
        json_schema_extra=base.rules(
            (".minReplicas", "!has(self.minReplicas) || self.minReplicas <= self.maxReplicas", _MIN_ABOVE_MAX)
        )
    )

    min_replicas: int = Field(1, ge=0, le=MAX_REPLICAS)
    """The minimum number of replicas. If it is 0, the devices are freed once the pipeline has been idle for
    `idleSeconds`."""
    max_replicas: int = Field(ge=1, le=MAX_REPLICAS)
    """The maximum number of replicas."""
    queue_wait_seconds: float = Field(0.5, gt=0, le=_DAY)
    """The mean queue wait above which replicas are added."""
    scale_down_seconds: int = Field(300, ge=5, le=_DAY)
    """How long the load must stay low enough for fewer replicas, before a replica is removed."""
    idle_seconds: int = Field(900, ge=5, le=7 * _DAY)
    """How long the pipeline must have had no request before it is scaled to zero. It applies only if
    `minReplicas` is 0."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.min_replicas > self.max_replicas:
            raise ValueError(_MIN_ABOVE_MAX)
        return self


class Tracing(base.CamelModel):
    """Where traces are sent, and how many."""

    endpoint: str = Field(pattern=r"^https?://[^\s/@?#]+(/[^\s?#]*)?$", max_length=2048)
    """The base URL of an OTLP/HTTP collector, such as `http://collector.monitoring:4318`."""
    sample_ratio: float = Field(1, ge=0, le=1)
    """The fraction of requests that are traced, among those whose client has made no sampling decision."""

    def variables(self) -> dict[str, str]:
        """Return the OpenTelemetry environment variables for these settings."""
        return {
            "OTEL_EXPORTER_OTLP_ENDPOINT": self.endpoint,
            "OTEL_TRACES_SAMPLER": "parentbased_traceidratio",
            "OTEL_TRACES_SAMPLER_ARG": str(self.sample_ratio),
        }
