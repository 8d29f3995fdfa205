"""The measurements that the plugin takes inside vLLM-Omni's processes, and sends to their launcher.

The launchers of a cell also exchange EngineStats and ApiStats, so the field names are a wire format.
"""

from pydantic import BaseModel


class EngineStats(BaseModel, frozen=True):
    """A snapshot of one engine, which is one replica of a stage."""

    stage_id: int
    pid: int
    seats: int
    """How many requests it can run at once: the scheduler's `max_num_seqs`."""
    steps: int = 0
    """How many steps it has finished."""
    stepping: bool = False
    """Whether it has begun a step and not finished it."""
    busy: float = 0
    """Its utilization since the previous snapshot, from 0 to 1."""
    waiting: int = 0
    """The requests that have their input and are not running."""
    turn_seconds: float | None = None
    """The service time: a moving average of how long it runs one request. None until one has ended."""

    # Arrival times are by the head's clock, so that pods can compare them.
    oldest: float | None = None
    """When the oldest unfinished request arrived."""
    oldest_unfed: float | None = None
    """When the oldest request that waits for an earlier stage arrived.

    Sessions do not count, because they may be waiting for their user.
    """


class ApiStats(BaseModel, frozen=True):
    """A snapshot of the head's API server."""

    exchanges: int = 0
    """The HTTP requests and WebSockets in flight, apart from probes."""
    working: int = 0
    """The requests and WebSockets in flight that run the model, and the unfinished video jobs."""
    videos: int = 0
    """The videos that are being generated, and the finished ones that no client has fetched."""
    open: int = 0
    """`working`, plus the finished videos that no client has fetched."""
    awaited: int = 0
    """The requests that have sent all their input, and whose client is ready for the next output."""
    closed: bool = False
    """Whether it rejects new requests."""

    # Totals since the start.
    admitted: int = 0
    chunks: int = 0
    late_chunks: int = 0


class RequestTiming(BaseModel):
    """The timing of one request in one stage. It is sent when the request begins, and when it ends."""

    stage_id: int
    engine_id: str
    """The id under which the engines know the request. It holds a RequestTag."""
    began_at: float
    first_step_at: float | None = None
    ended_at: float | None = None
    steps: int = 0
    work_seconds: float = 0
    outcome: str = ""
