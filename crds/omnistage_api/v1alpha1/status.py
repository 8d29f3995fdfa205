"""What the operator reports about an OmniPipeline, and the OmniStage that it makes for what it replicates."""

from enum import StrEnum
from typing import Literal

from pydantic import Field

from omnistage_api.v1alpha1 import base
from omnistage_api.v1alpha1.deploy import MAX_REPLICAS
from omnistage_api.v1alpha1.policies import Autoscaling

ConditionType = Literal["Accepted", "Placed", "Ready", "Progressing", "Degraded", "UpToDate"]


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


class Condition(base.Written):
    type: str
    """Accepted, Placed, Ready, Progressing, Degraded or UpToDate."""
    status: Literal["True", "False"]
    """Whether the condition holds."""
    reason: str
    """Why, in one word from a closed set."""
    message: str
    """Why, and what to do next."""
    observed_generation: int
    """The generation of the spec that this condition describes."""
    last_transition_time: str = Field(json_schema_extra={"format": "date-time"})
    """When `status` last changed."""


class PodStatus(base.Written):
    name: str
    """The pod's name."""
    stage: str
    """The stage that it runs, or the first of several."""
    node: str
    """The node that it is pinned to."""
    platform: str
    """The platform that it uses."""
    devices: int
    """The number of devices that it holds, or shares through a claim."""
    ready: bool
    """Whether it has loaded and warmed up."""
    why: str = ""
    """Why it is on that node."""


class NodeRejection(base.Written):
    stage: str
    """The stage whose pod was refused."""
    node: str
    """The node that the pod was pinned to."""
    message: str
    """What the scheduler or the kubelet said."""
    until: str = Field(json_schema_extra={"format": "date-time"})
    """When the node is tried again."""


class CellFailure(base.Written):
    cell: str
    """The cell that failed."""
    uid: str
    """Its head's, since a later cell may have the same name."""
    pod: str
    """The member at fault."""
    stage: str
    """The stage that the member ran, or the first of several."""
    node: str
    """The member's node."""
    reason: str
    """Why it failed, in one word from a closed set."""
    exit_code: int | None = None
    """That of its container, if that exited."""
    message: str
    """Why, and what to do next."""
    log: str = ""
    """The last lines that it logged."""
    time: str = Field(json_schema_extra={"format": "date-time"})
    """When it failed."""
    replace_at: str | None = Field(None, json_schema_extra={"format": "date-time"})
    """When the cell's pods are replaced. Unset, they restart where they are."""
    observed_generation: int
    """The generation of the spec at the time."""


class RolloutAttempt(base.Written):
    ready_replicas: int = 0
    """The most new replicas that have been ready at once. Each further one starts the count again."""
    seconds: int = 0
    """The time that new pods had spent starting before `since`."""
    since: str | None = Field(None, json_schema_extra={"format": "date-time"})
    """When the count last went on. Unset while no new pod is starting."""
    rolled_back: str | None = None
    """Why the change was given up. The spec that last served is in force until the next edit or restart."""


class PipelineStatus(base.Written):
    observed_generation: int | None = None
    """The generation of the spec that this status describes."""
    observed_restart: str | None = None
    """The value of the annotation omnistage.io/restart that this status describes."""
    conditions: list[Condition] = Field(
        [], json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}
    )
    """Accepted, Placed, Ready, Progressing, Degraded and UpToDate."""
    url: str | None = None
    """The OpenAI base URL inside the cluster."""
    revision: str | None = None
    """The revision that last became ready."""
    rollout: RolloutAttempt | None = None
    """How the change that is under way stands against its deadline."""
    ready_pods: str | None = None
    """Ready stage pods, out of those wanted."""
    accelerators: str | None = None
    """The devices held, by platform."""
    pods: list[PodStatus] = []
    """The stage pods, and where they are."""
    warnings: list[str] = []
    """What is allowed, but may not be what was meant."""
    wiring: list[str] = []
    """What Omnistage changed in the deploy spec to suit where the pods are."""
    failures: list[CellFailure] = []
    """The latest failures of cells, oldest first."""
    refusals: list[NodeRejection] = []
    """Nodes that placement avoids for a while, because a pod pinned there was refused."""


class StageSpec(base.Written):
    pipeline: str
    """The OmniPipeline that this belongs to."""
    stage_ids: list[int]
    """The stages that each replica runs: those of one pod, or all of them in a cell."""
    replicas: int = Field(ge=0, le=MAX_REPLICAS)
    """The number of pods or cells. The operator sets it only at creation, when the pipeline's
    `num_replicas` or `replicas` changes, and under `autoscaling`."""
    autoscaling: Autoscaling | None = None
    """The pipeline's, for these stages."""


class StageStatus(base.Written):
    replicas: int = 0
    """The number of replicas that exist."""
    ready_replicas: int = 0
    """The number of replicas that have loaded and warmed up."""
    selector: str = ""
    """The label selector of its pods, for autoscalers."""
