"""The contract between the operator and the pods: the files that a pod reads, and the ports that it opens.

The `Graph` is the same for every pod of a revision. Each pod has its own `UnitSettings`, so a change to them
restarts no other pod. The field names of both are hashed, and older pods read them, so they must not change.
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
"""The variable that names the file in which a stage pod keeps its compile caches for later pods."""
COMPILE_KEY_VARIABLE = "OMNISTAGE_COMPILE_KEY"
"""The variable whose value differs between pods that cannot use each other's compile caches."""

GATEWAY_PORT = 8000
# A gateway's /metrics and /load, for clients that its NetworkPolicy does not admit to the API.
GATEWAY_METRICS_PORT = 9100
LINK_PORT_PREFIX = "link-"
# This label is on a revision's headless Service, and so on its EndpointSlices, while an idle stage is scaled
# to zero. A gateway that starts meanwhile must become ready, or no request could wake the stage.
ASLEEP_LABEL = f"{GROUP}/asleep"

# The exit codes of stage pods, from sysexits.h.
# The model cannot be found or downloaded (EX_NOINPUT).
EXIT_NO_MODEL = 66
# The pod was told to stop before it was ready, for example by its startup probe (EX_TEMPFAIL).
EXIT_STOPPED_EARLY = 75
# This member of a cell is healthy, but another member has gone (EX_UNAVAILABLE).
EXIT_CELL_BROKEN = 69
# The image of a cell's member is not the one that the plan assumed (EX_CONFIG).
EXIT_WRONG_IMAGE = 78
# The engine has work, and has stopped making progress (EX_SOFTWARE).
EXIT_STALLED = 70
# In a termination message, this separates the cause from the end of the pod's log.
LOG_MARK = "\nLast lines of its log:\n"


def link_port(stage_id: int) -> int:
    """Return the port on which a native stage accepts connections from gateways and other stages."""
    return 9000 + stage_id


def http_port(stage_id: int) -> int:
    """Return the port of a native stage's probes and metrics."""
    return 9100 + stage_id


class EdgeConnector(BaseModel, frozen=True):
    """The connector of one edge in the native runtime."""

    name: str | None = None
    """If it is None, the two ends choose the best connector for where they run."""
    settings: Json = {}


class GraphStage(TopologyStage):
    """A topology's stage with its model filled in."""

    model: str
    model_revision: str
    edge: Json = {}
    """The `extra` of the connectors on the stage's incoming edges, without the connectors' own settings."""
    connectors: dict[str, EdgeConnector] = {}
    """The connectors of the incoming edges that have a name or settings, by the input stage's id."""

    def connector(self, source: int) -> EdgeConnector:
        return self.connectors.get(str(source)) or EdgeConnector()


class Graph(BaseModel, frozen=True):
    """The stages of a revision and the edges between them. It is the content of `GRAPH_FILE`."""

    served_model_name: str
    async_chunk: bool
    stages: list[GraphStage]
    runtime: Runtime = "native"
    keeps_voices: bool = False
    """Whether the heads of its cells share a volume for uploaded voices."""


class StageSettings(BaseModel, frozen=True):
    """The settings of one stage's process."""

    stage_id: int
    platform: Platform
    visible_devices: list[int] | None = None
    """The devices that the stage may use, as positions among the pod's devices. None means all of them."""
    env: dict[str, str] = {}
    engine_args: Json = {}
    default_sampling_params: Json = {}


class UnitSettings(BaseModel, frozen=True):
    """The settings of one stage pod. It is the content of `UNIT_FILE`."""

    stages: list[StageSettings]
    after: str | None = None
    """The host name of a pod that shares its devices and starts first. The name resolves once that pod is
    ready."""
