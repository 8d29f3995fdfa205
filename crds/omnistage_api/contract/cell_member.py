"""The contract between the operator and the pods of a cell: what each is told, and the ports it opens."""

from pydantic import BaseModel

from omnistage_api import Json
from omnistage_api.platforms import Platform
from omnistage_api.v1alpha1.topology import ExecutionType

LAUNCHER_DIR = "/omnistage"
"""Where the init container puts the launcher. `python3 LAUNCHER_DIR` runs it."""
VOICES_DIR = "/voices"

API_PORT = 8091
API_PORT_NAME = "api"
MASTER_PORT = 26000
HEARTBEAT_PORT = 9000
STATUS_PORT = 9100

CONNECTOR = "OmnistageConnector"
CONNECTOR_PORT = 10000
"""The base that upstream adds a sender's replica, rank and stage to. It is below the ephemeral ports."""


class MemberStage(BaseModel, frozen=True):
    stage_id: int
    name: str
    execution_type: ExecutionType
    replicas: int = 1
    """In this pod."""
    devices: list[int] = []
    """Those of all its replicas, counted from 0 in this pod."""
    env: dict[str, str] = {}
    overrides: dict[str, Json] = {}
    """The `--stage-overrides` of the command that runs it: what the pod's one deploy file cannot say."""
    joins_late: bool = False
    """A further replica of the head's own stage. A head that is loading neither awaits nor answers it."""


class Member(BaseModel, frozen=True):
    cell: str
    index: int
    """The head is 0."""
    size: int
    """The number of pods in the cell. One alone runs all the stages as one plain server."""
    head: str
    """The head's host name, which resolves before the head is ready."""
    after: int | None = None
    """The member that shares this one's devices, and loads first."""

    model: str
    model_revision: str
    served_model_name: str
    startup_seconds: int
    platform: Platform
    devices: int

    version: str | None
    """The vLLM-Omni whose catalogue the plan rests on, if it rests on one."""
    layout: list[tuple[str, ExecutionType]] | None
    """Every stage of the pipeline as the plan knows it, unless they were guessed from the deploy spec."""
    stages: list[MemberStage]
    """Those that run in this pod. In the head, the first runs in the API server's own command."""
    deploy: Json
    """This pod's deploy file, with no `base_config` and no `platforms`. Its text is meant literally."""
