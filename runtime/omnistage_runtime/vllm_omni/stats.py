"""What the plugin measures inside upstream's processes, and reports to their launcher."""

from pydantic import BaseModel


class EngineStats(BaseModel, frozen=True):
    """One replica of a stage, as it is now."""

    stage_id: int
    pid: int
    seats: int
    """How many requests it can work on at once."""
    steps: int = 0
    stepping: bool = False
    """Whether it has begun a step, and not finished it."""
    busy: float = 0
    """The share of its seats that were at work since the last reading."""
    waiting: int = 0
    """Requests that have their input, and no seat."""
    turn_seconds: float | None = None
    """How long a request has lately been worked on."""

    # When requests arrived, by the head's clock, so that pods can compare them.
    oldest: float | None = None
    """Of all that it has yet to finish."""
    oldest_unfed: float | None = None
    """Of those that wait for an earlier stage. A session is not one: it may wait for its user."""


class ApiStats(BaseModel, frozen=True):
    """The head's server, as it is now."""

    exchanges: int = 0
    """Open requests and WebSockets, apart from probes."""
    working: int = 0
    """Those that bring work, and unfinished video jobs."""
    videos: int = 0
    """Those being made, and those whose result no client has taken."""
    open: int = 0
    """What is working, and the kept videos."""
    awaited: int = 0
    """Requests that have given all their input, and whose client is ready for the next output."""
    closed: bool = False
    """Whether it refuses new work."""

    # Totals.
    admitted: int = 0
    chunks: int = 0
    late_chunks: int = 0


class RequestTiming(BaseModel):
    """One request's time in one stage."""

    stage_id: int
    engine_id: str
    began_at: float
    first_step_at: float | None = None
    ended_at: float | None = None
    steps: int = 0
    work_seconds: float = 0
    outcome: str = ""
