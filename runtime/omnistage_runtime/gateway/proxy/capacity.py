"""How much more work a cell can take. vLLM-Omni admits everything, and would queue it without end."""

from dataclasses import dataclass

from omnistage_api.contract.cell_routes import LoadKind
from omnistage_api.contract.load import StageLoad

MIN_JOBS = 32
"""The fewest unfinished jobs that a cell keeps. No client waits on the line for those."""


@dataclass
class CellCapacity:
    limit: int | None = None
    ours: int = 0
    others: int = 0
    """Jobs, and the requests of other gateways, at the last report."""
    _peak: int = 0
    _peak_before: int = 0

    def admits(self, work: LoadKind) -> bool:
        if self.limit is None or work is LoadKind.NONE:
            return True
        return self.ours + self.others < max(self.limit, MIN_JOBS if work is LoadKind.JOB else 0)

    def add_requests(self, turns: int) -> None:
        self.ours += turns
        self._peak = max(self._peak, self.ours)

    def update(self, report: StageLoad) -> None:
        """A report is a little old, and may count requests of ours that have ended since."""
        self.limit, self.others = report.limit, max(0, report.working - max(self._peak, self._peak_before))
        self._peak, self._peak_before = self.ours, self._peak
