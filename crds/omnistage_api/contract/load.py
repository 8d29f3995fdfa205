"""What pods answer at `/load`: the contract between them, the operator and `omnistage status`."""

from typing import Literal, TypeAlias

from pydantic import BaseModel

PATH = "/load"

StageFault: TypeAlias = Literal["not_listed", "no_connection", "token_mismatch"]
"""Why a gateway has no replica of a stage: it knows of none that is ready, or cannot use those it knows."""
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
    """Requests that are being served or held now."""
    idle_seconds: float
    """Since the last of them ended, or since the gateway started. It is 0 while one is open."""
    wanted: list[int] = []
    """The stages that have no replica, and that a request waits for or was lately turned away for."""
    reachability: Reachability | None = None
    """None from a gateway of release 0.1.0, which does not report it."""


class StageLoad(BaseModel, frozen=True):
    """Totals since its process started, so that any number of readers can each take differences."""

    seconds: float
    """For how long it has been serving."""
    open: int
    """Requests that it has now, and videos that it keeps for their clients."""
    admitted: int
    refused: int
    """For want of capacity."""
    busy_seconds: float
    """Time at work, weighted by the share of its capacity in use. Waiting for a feeder or a listener is not
    work."""
    queue_seconds: float
    """The time that requests which had their input have waited for a turn, those still waiting included."""
    chunks: int = 0
    """Of sound, for listeners that were already playing."""
    late_chunks: int = 0
    """Those of them that this stage, and not its feeder, left with little or no playback slack."""
    limit: int | None = None
    """For a cell: the requests that it can work on, or queue for a short while. Gateways refuse more."""
    working: int = 0
    """For a cell: those that it has now, from any gateway, with its unfinished video jobs."""
    stage: str | None = None
    """For a cell: the name of its most loaded stage, whose time at work and queue these are."""
