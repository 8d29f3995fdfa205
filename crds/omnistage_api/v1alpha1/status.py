"""The status of an OmniPipeline, and the OmniStage that the operator creates for each scalable part of it."""

from enum import StrEnum
from typing import Literal

from pydantic import Field

from omnistage_api.v1alpha1 import base
from omnistage_api.v1alpha1.deploy import MAX_REPLICAS
from omnistage_api.v1alpha1.policies import Autoscaling

ConditionType = Literal["Accepted", "Placed", "Ready", "Progressing", "Degraded", "UpToDate"]
WaitingFor = Literal["Capacity", "Reservation", "Moves", "Preemption"]


class Reason(StrEnum):
    """Every reason that a condition or an event can carry."""

    VALID = "Valid"
    INVALID_SPEC = "InvalidSpec"
    PLACED = "Placed"
    NO_ROOM = "NoRoom"
    PROVISIONING = "Provisioning"
    STARTING = "Starting"
    ROLLING_OUT = "RollingOut"
    COMPLETE = "Complete"
    SERVING = "Serving"
    SCALED_TO_ZERO = "ScaledToZero"
    HEALTHY = "Healthy"
    QUOTA_EXCEEDED = "QuotaExceeded"
    CREATE_REFUSED = "CreateRefused"
    NAME_CONFLICT = "NameConflict"
    NODE_REFUSED = "NodeRefused"
    NODE_LOST = "NodeLost"
    IMAGE_UNAVAILABLE = "ImageUnavailable"
    IMAGE_MISMATCH = "ImageMismatch"
    MODEL_UNAVAILABLE = "ModelUnavailable"
    SECRET_MISSING = "SecretMissing"
    OUT_OF_MEMORY = "OutOfMemory"
    STARTUP_TIMEOUT = "StartupTimeout"
    POD_FAILED = "PodFailed"
    STAGE_UNREACHABLE = "StageUnreachable"
    DISCOVERY_FAILED = "DiscoveryFailed"
    SANDBOX_FAILED = "SandboxFailed"
    VOLUME_FAILED = "VolumeFailed"
    SCHEDULING_GATED = "SchedulingGated"
    PREEMPTED = "Preempted"
    RECOVERING = "Recovering"
    TERMINATING = "Terminating"
    DOUBTFUL = "Doubtful"
    POD_CREATED = "PodCreated"
    POD_DELETED = "PodDeleted"
    CELL_FAILED = "CellFailed"
    SUSPENDED = "Suspended"
    ASLEEP = "Asleep"
    SCALED = "Scaled"
    STALLED = "Stalled"
    NOT_SCALED = "NotScaled"
    WAITING_FOR_ROOM = "WaitingForRoom"
    ROLLED_BACK = "RolledBack"
    KEYS_PENDING = "KeysPending"
    SEARCH_LIMIT = "SearchLimitReached"
    PREEMPTING = "Preempting"
    DEFRAGMENTING = "Defragmenting"
    MOVING = "Moving"
    WAITING_FOR_ADMISSION = "WaitingForAdmission"
    EVICTED = "Evicted"
    KUEUE_MISSING = "KueueMissing"


class Condition(base.StatusModel):
    """One condition of a pipeline."""

    type: str
    """The type of the condition: Accepted, Placed, Ready, Progressing, Degraded or UpToDate."""
    status: Literal["True", "False"]
    """Whether the condition holds."""
    reason: str
    """The reason for the status, as one word from a fixed set."""
    message: str
    """The reason in sentences, with what to do next."""
    observed_generation: int
    """The generation of the spec that this condition describes."""
    last_transition_time: str = Field(json_schema_extra={"format": "date-time"})
    """When `status` last changed."""


class PodStatus(base.StatusModel):
    """One stage pod, and where it runs."""

    name: str
    """The pod's name."""
    stage: str
    """The stage that the pod runs, or the first of several."""
    node: str
    """The node that the pod is pinned to."""
    platform: str
    """The platform that the pod uses."""
    devices: int
    """The number of devices that the pod holds, or shares through a ResourceClaim."""
    ready: bool
    """Whether the pod has loaded its model and warmed up."""
    why: str = ""
    """Why placement chose that node."""


class NodeRejection(base.StatusModel):
    """A node that rejected the pod of a stage, and that placement avoids for a while."""

    stage: str
    """The stage whose pod was rejected."""
    node: str
    """The node that the pod was pinned to."""
    message: str
    """The message of the scheduler or the kubelet."""
    until: str = Field(json_schema_extra={"format": "date-time"})
    """When the node is tried again."""


class CellFailure(base.StatusModel):
    """One failure of a cell, and the member that caused it."""

    cell: str
    """The cell that failed."""
    uid: str
    """The UID of the cell's head pod, since a later cell may have the same name."""
    pod: str
    """The member that caused the failure."""
    stage: str
    """The stage that the member ran, or the first of several."""
    node: str
    """The member's node."""
    reason: str
    """Why the member failed, as one word from a fixed set."""
    exit_code: int | None = None
    """The exit code of the member's container, if it exited."""
    message: str
    """The reason in sentences, with what to do next."""
    log: str = ""
    """The last lines of the member's log."""
    time: str = Field(json_schema_extra={"format": "date-time"})
    """When the member failed."""
    replace_at: str | None = Field(None, json_schema_extra={"format": "date-time"})
    """When the cell's pods are replaced. If unset, their containers restart in the same pods."""
    observed_generation: int
    """The generation of the spec at the time of the failure."""


class RolloutAttempt(base.StatusModel):
    """The progress of a rollout against its deadline."""

    ready_replicas: int = 0
    """The highest number of new replicas that have been ready at once. The deadline starts again whenever
    this grows."""
    seconds: int = 0
    """The time that new pods had spent starting before `since`."""
    since: str | None = Field(None, json_schema_extra={"format": "date-time"})
    """When the time last began to count toward the deadline. It is unset while no new pod is starting."""
    rolled_back: str | None = None
    """Why the change was rolled back. The last known good spec stays in force until the next edit or
    restart."""


class NodeReservation(base.StatusModel):
    """The capacity on one node that is reserved for a waiting pipeline."""

    node: str
    """The node's name."""
    resources: dict[str, str]
    """What the pipeline's pods will request there. Other pods may still be using some of it."""


class QueueStatus(base.StatusModel):
    """A pipeline's place in the scheduler's queue."""

    position: int
    """The position in the queue, from 1. The queue is ordered by priority, and then by age."""
    since: str = Field(json_schema_extra={"format": "date-time"})
    """When the pipeline joined the queue."""
    waiting_for: WaitingFor
    """`Capacity` if nothing is reserved for it, and `Reservation` while the reserved capacity becomes free by
    itself. `Moves` or `Preemption` while other pods are moved or stopped for it."""
    message: str
    """What it waits for, in a sentence."""
    reservations: list[NodeReservation] = []
    """The capacity that is reserved for it. A new leader of the operator keeps these reservations."""
    backfill_devices: int = 0
    """How many more devices later pipelines may take from the reserved capacity, if they can be moved away
    again."""


class Preemption(base.StatusModel):
    """The preemption of a pipeline, or of some of its replicas, by a pipeline of higher priority."""

    scope: Literal["Pipeline", "Replicas"]
    """Whether the whole pipeline was stopped, or only replicas that it can serve without."""
    message: str
    """Which pipeline preempted it. A pipeline in another namespace is identified only by its UID."""
    time: str = Field(json_schema_extra={"format": "date-time"})
    """When it was preempted."""
    replicas: list[str]
    """The UID of the first pod of each preempted replica."""


class PipelineStatus(base.StatusModel):
    """The observed state of an OmniPipeline."""

    observed_generation: int | None = None
    """The generation of the spec that this status describes."""
    observed_restart: str | None = None
    """The value of the annotation omnistage.io/restart that this status describes."""
    conditions: list[Condition] = Field(
        [], json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}
    )
    """The conditions Accepted, Placed, Ready, Progressing, Degraded and UpToDate."""
    url: str | None = None
    """The OpenAI base URL inside the cluster."""
    revision: str | None = None
    """The revision that last became ready."""
    rollout: RolloutAttempt | None = None
    """The progress of the current rollout against its deadline."""
    ready_pods: str | None = None
    """The number of ready stage pods, out of the desired number."""
    accelerators: str | None = None
    """The number of devices in use, by platform."""
    pods: list[PodStatus] = []
    """The stage pods, and where they run."""
    warnings: list[str] = []
    """Settings that are allowed, but may not be what was intended."""
    wiring: list[str] = []
    """The changes that Omnistage made to the deploy spec to suit where the pods run."""
    failures: list[CellFailure] = []
    """The latest failures of cells, oldest first."""
    refusals: list[NodeRejection] = []
    """The nodes that placement avoids for a while, because they rejected a pod that was pinned to them."""
    queue: QueueStatus | None = None
    """The pipeline's place in the queue, while some of its replicas wait for capacity."""
    preemption: Preemption | None = None
    """The latest preemption of this pipeline, until its replicas have been placed again."""


class StageSpec(base.StatusModel):
    """The desired state of an OmniStage."""

    pipeline: str
    """The OmniPipeline that this OmniStage belongs to."""
    stage_ids: list[int]
    """The stages that each replica runs: those of one pod, or all of them in a cell."""
    replicas: int = Field(ge=0, le=MAX_REPLICAS)
    """The number of pods or cells. The operator sets it only at creation, when the pipeline's
    `num_replicas` or `replicas` changes, and under `autoscaling`."""
    autoscaling: Autoscaling | None = None
    """A copy of the pipeline's `autoscaling` for these stages."""


class StageStatus(base.StatusModel):
    """The observed state of an OmniStage."""

    replicas: int = 0
    """The number of replicas that exist."""
    ready_replicas: int = 0
    """The number of replicas that have loaded and warmed up."""
    selector: str = ""
    """The label selector of the pods, for autoscalers."""
