"""The contract between the operator and the pods: the files that a pod reads, and the ports that it opens.

The `Graph` is the same for every pod of a revision. Each pod has its own `UnitSettings`, so a change restarts
no other pod.
"""

from pydantic import BaseModel

from omnistage_api import GROUP, Json
from omnistage_api.platforms import Platform
from omnistage_api.v1alpha1.pipeline import Runtime
from omnistage_api.v1alpha1.topology import TopologyStage

CONFIG_DIR = "/etc/omnistage"
GRAPH_FILE = "graph.json"
UNIT_FILE = "unit.json"
TOKEN_FILE = "token"
COMPILE_ARCHIVE_VARIABLE = "OMNISTAGE_COMPILE_ARCHIVE"
"""Names the file in which a stage pod keeps its compile caches for the next one."""
COMPILE_KEY_VARIABLE = "OMNISTAGE_COMPILE_KEY"
"""Differs between pods that cannot use each other's compile caches."""

GATEWAY_PORT = 8000
# A gateway's /metrics and /load, for those whom its NetworkPolicy keeps from the API.
GATEWAY_METRICS_PORT = 9100
LINK_PORT_PREFIX = "link-"
# On a revision's headless Service, and so on its EndpointSlices, while some stage is scaled to zero for being
# idle. A gateway that starts meanwhile must turn ready, or no request could wake the stage.
ASLEEP_LABEL = f"{GROUP}/asleep"

# A stage pod exits with this status when its model cannot be found or fetched (EX_NOINPUT).
EXIT_NO_MODEL = 66
# And with this one when it is told to stop before it is ready, as by its start-up probe (EX_TEMPFAIL).
EXIT_STOPPED_EARLY = 75
# A cell's pod exits with this one when it is sound, but another member has gone (EX_UNAVAILABLE).
EXIT_CELL_BROKEN = 69
# And with this one when its image is not what the plan took it for (EX_CONFIG).
EXIT_WRONG_IMAGE = 78
# Any stage pod exits with this one when its engine has work, and has stopped making progress (EX_SOFTWARE).
EXIT_STALLED = 70
# In a termination message, this parts the cause from what the pod had logged before.
LOG_MARK = "\nLast lines of its log:\n"


def link_port(stage_id: int) -> int:
    return 9000 + stage_id


def http_port(stage_id: int) -> int:
    return 9100 + stage_id


class EdgeConnector(BaseModel, frozen=True):
    """What carries one edge of the native runtime."""

    name: str | None = None
    """Unset, it is the best for where the two ends find themselves."""
    settings: Json = {}


class GraphStage(TopologyStage):
    """A topology's stage with its model filled in."""

    model: str
    model_revision: str
    edge: Json = {}
    """The `extra` of the connectors on its incoming edges, less their own settings."""
    connectors: dict[str, EdgeConnector] = {}
    """By the source's id, for the incoming edges that say anything about their transport."""

    def connector(self, source: int) -> EdgeConnector:
        return self.connectors.get(str(source)) or EdgeConnector()


class Graph(BaseModel, frozen=True):
    served_model_name: str
    async_chunk: bool
    stages: list[GraphStage]
    runtime: Runtime = "native"
    keeps_voices: bool = False
    """Whether the heads of its cells share a volume for uploaded voices."""


class StageSettings(BaseModel, frozen=True):
    stage_id: int
    platform: Platform
    visible_devices: list[int] | None = None
    """The positions, among the devices that it could see, that the stage is narrowed to."""
    env: dict[str, str] = {}
    engine_args: Json = {}
    default_sampling_params: Json = {}


class UnitSettings(BaseModel, frozen=True):
    stages: list[StageSettings]
    after: str | None = None
    """The host name of a pod that shares its devices and starts first. It resolves once that pod is ready."""
