"""Admission control for one cell. vLLM-Omni itself accepts every request, and would queue without limit."""

from dataclasses import dataclass

from omnistage_api.contract.cell_routes import LoadKind
from omnistage_api.contract.load import StageLoad

MIN_JOBS = 32
"""A cell accepts at least this many unfinished jobs, since no client keeps a connection open for a job."""


@dataclass
class CellCapacity:
    """A cell's limit on concurrent requests, and an estimate of how many it has."""

    limit: int | None = None
    """The most requests that the cell can serve at once. None until the cell has reported a limit."""
    own_requests: int = 0
    """The requests in flight from this gateway."""
    other_requests: int = 0
    """The jobs, and the requests of other gateways, at the last report."""
    _peak: int = 0
    """The highest `own_requests` since the last report. `_previous_peak` is that of the interval before."""
    _previous_peak: int = 0

    def admits(self, work: LoadKind) -> bool:
        """Return whether the cell can take another request of this kind."""
        if self.limit is None or work is LoadKind.NONE:
            return True
        limit = max(self.limit, MIN_JOBS) if work is LoadKind.JOB else self.limit
        return self.own_requests + self.other_requests < limit

    def add_requests(self, count: int) -> None:
        """Count requests of this gateway that have started. A negative count is for those that have ended."""
        self.own_requests += count
        self._peak = max(self._peak, self.own_requests)

    def update(self, report: StageLoad) -> None:
        """Take the limit and the load from a cell's report."""
        self.limit = report.limit
        # A report is slightly old, and may include requests of this gateway that have ended since.
        recent_own_requests = max(self._peak, self._previous_peak)
        self.other_requests = max(0, report.working - recent_own_requests)
        self._previous_peak = self._peak
        self._peak = self.own_requests
