"""The responses of `/load`, which pods serve to the operator and to `omnistage status`."""

from typing import Literal, TypeAlias

from pydantic import BaseModel

PATH = "/load"

StageFault: TypeAlias = Literal["not_listed", "no_connection", "token_mismatch"]
"""Why a gateway has no replica of a stage: it knows of no ready replica, or it cannot use the replicas that
it knows."""
DiscoveryFault: TypeAlias = Literal["unauthorized", "forbidden", "no_response"]
"""Why a gateway cannot watch EndpointSlices: the status 401, the status 403, or anything else."""


class UnreachableStage(BaseModel, frozen=True):
    """A stage to which a gateway can send no request. Stage 0 stands for a whole cell."""

    stage_id: int
    fault: StageFault
    seconds: float
    """For how long the stage has been unreachable, for any cause."""


class DiscoveryFailure(BaseModel, frozen=True):
    """A gateway's failure to watch EndpointSlices, without which it learns of no new pod."""

    fault: DiscoveryFault
    seconds: float
    """For how long every attempt has failed."""


class Reachability(BaseModel, frozen=True):
    """What keeps a gateway from serving. It has no free text, since the operator acts on it."""

    unreachable: list[UnreachableStage] = []
    discovery: DiscoveryFailure | None = None


class GatewayLoad(BaseModel, frozen=True):
    """A gateway's requests at this moment, and whether it could serve another."""

    open: int
    """The requests in flight, including those that wait for a stage to scale up from zero."""
    idle_seconds: float
    """The time since the last request ended, or since the gateway started. It is 0 while one is in flight."""
    wanted: list[int] = []
    """The stages that have no replica, and for which a request is waiting or was recently rejected."""
    reachability: Reachability | None = None
    """None from a gateway of release 0.1.0, which does not report it."""


class StageLoad(BaseModel, frozen=True):
    """A stage's or a cell's load. Counters are totals since its start, so readers take differences."""

    seconds: float
    """For how long the stage or cell has been serving."""
    open: int
    """The requests in flight, and the finished videos that are kept for clients to download."""
    admitted: int
    refused: int
    """The requests that were rejected for lack of capacity."""
    busy_seconds: float
    """The time spent working, weighted by the fraction of its capacity in use. Waiting for an input stage or
    for a client is not work."""
    queue_seconds: float
    """The total queue wait of requests whose input had arrived, including those that are still waiting."""
    chunks: int = 0
    """The audio chunks for clients whose playback had already started."""
    late_chunks: int = 0
    """How many of `chunks` arrived when the playback buffer was empty or nearly empty. A chunk counts only if
    this stage caused the delay, and not its input stage."""
    limit: int | None = None
    """For a cell: the number of requests that it can work on, or queue for a short time. Gateways reject
    requests above this number."""
    working: int = 0
    """For a cell: its requests in flight from all gateways, and its unfinished video jobs."""
    stage: str | None = None
    """For a cell: the name of its most loaded stage, which `busy_seconds` and `queue_seconds` describe."""
    retained: int | None = None
    """The work that a drain could lose: the video jobs that are unfinished or not yet fetched, and the open
    WebSocket sessions. It is None from an image that does not report it."""
