"""The measurements that the plugin takes inside vLLM-Omni's processes, and sends to their launcher.

The launchers of a cell also exchange EngineStats and ApiStats. They all belong to one revision, and so run
the same version of this code. The gateway and the operator read only `StageLoad`, which is computed from
these.
"""

from pydantic import BaseModel


class EngineStats(BaseModel, frozen=True):
    """A snapshot of one engine, which is one replica of a stage."""

    stage_id: int
    pid: int
    max_running: int
    """How many requests the engine can run at once: the scheduler's `max_num_seqs`."""
    steps: int = 0
    """How many steps the engine has finished."""
    is_in_step: bool = False
    """Whether the engine has begun a step and not finished it."""
    utilization: float = 0
    """The share of the engine's capacity that was in use since the previous snapshot, from 0 to 1."""
    waiting: int = 0
    """The number of requests that have their input and are not running."""
    service_seconds: float | None = None
    """A moving average of how long the engine runs one request. It is None until a request has ended."""

    # Arrival times are by the head's clock, so that pods can compare them.
    earliest_arrival: float | None = None
    """The arrival time of the oldest unfinished request."""
    earliest_arrival_without_input: float | None = None
    """The arrival time of the oldest request that waits for input from an earlier stage.

    Sessions do not count, because they may be waiting for their user.
    """


class ApiStats(BaseModel, frozen=True):
    """A snapshot of the head's API server. Each integer is a count."""

    http_in_flight: int = 0
    """The HTTP requests and WebSockets in flight, apart from probes."""
    websockets: int = 0
    """The open WebSocket sessions."""
    working_requests: int = 0
    """The requests and WebSockets in flight that run the model, and the unfinished video jobs."""
    pending_videos: int = 0
    """The videos that are being generated, and the finished ones that no client has fetched."""
    open_requests: int = 0
    """`working_requests`, plus the finished videos that no client has fetched."""
    awaiting_output: int = 0
    """The requests that have sent all their input, and whose client is ready for the next output."""
    is_admission_closed: bool = False
    """Whether the server rejects new requests, because the cell is draining."""

    # Totals since the start.
    admitted: int = 0
    """The requests that were passed to the engines, apart from the warm-up request."""
    audio_chunks: int = 0
    """The chunks of finished audio streams, apart from each stream's first chunk."""
    late_audio_chunks: int = 0
    """The audio chunks that came too late for smooth playback. See `ApiCounters.record_playback`."""


class RequestTiming(BaseModel):
    """The timing of one request in one stage. It is sent when the request begins, and when it ends."""

    stage_id: int
    engine_request_id: str
    """The id under which the engines know the request. It holds a RequestTag."""
    began_at: float
    first_step_at: float | None = None
    ended_at: float | None = None
    steps: int = 0
    work_seconds: float = 0
    """The total duration of the engine steps that included this request."""
    outcome: str = ""
