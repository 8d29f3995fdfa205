"""The contract between the operator and the pods of a cell: each member's settings, and its ports."""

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
"""The port to which vLLM-Omni adds a sender's replica, rank and stage. It is below the ephemeral ports."""


class MemberStage(BaseModel, frozen=True):
    """A stage that runs in one member of a cell."""

    stage_id: int
    name: str
    execution_type: ExecutionType
    replicas: int = 1
    """The number of its replicas in this pod."""
    devices: list[int] = []
    """The devices of all those replicas, counted from 0 in this pod."""
    env: dict[str, str] = {}
    overrides: dict[str, Json] = {}
    """The `--stage-overrides` of the command that runs it, for what the pod's deploy file cannot express."""
    joins_late: bool = False
    """Whether this is an extra replica of the head's own stage. A head that is loading neither waits for such
    a replica nor responds to it."""


class Member(BaseModel, frozen=True):
    """The settings of one pod of a cell."""

    cell: str
    index: int
    """The member's position in the cell. The head is 0."""
    size: int
    """The number of pods in the cell. A single pod runs all the stages as one ordinary server."""
    head: str
    """The head's host name, which resolves before the head is ready."""
    after: int | None = None
    """The index of the member that shares this member's devices, and loads before it."""

    model: str
    model_revision: str
    served_model_name: str
    startup_seconds: int
    platform: Platform
    devices: int

    version: str | None
    """The version of vLLM-Omni whose catalogue the plan depends on, or None if the plan does not use the
    catalogue."""
    layout: list[tuple[str, ExecutionType]] | None
    """The name and type of every stage of the pipeline, unless they were inferred from the deploy spec."""
    stages: list[MemberStage]
    """The stages that run in this pod. In the head, the first runs in the API server's own command."""
    deploy: Json
    """This pod's deploy file, with no `base_config` and no `platforms`. Its strings must not be
    interpolated."""
