"""The messages between a launcher and its stage process: one assignment, and then the stage's reports.

They share a socket, with one JSON object on each line. The stage exits if the launcher's end closes.
"""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from omnistage_api import wiring
from omnistage_api.v1alpha1.policies import Timeouts

# How often a serving stage's event loop reports that it is running.
ALIVE_SECONDS = 0.5


class StageAssignment(BaseModel, frozen=True):
    """Tells a stage process which stage to run, and where to listen. A port of 0 means any free port."""

    graph: wiring.Graph
    settings: wiring.StageSettings
    revision: str
    token_file: Path
    host: str
    timeouts: Timeouts = Timeouts()
    link_port: int = 0
    http_port: int = 0

    @property
    def stage(self) -> wiring.GraphStage:
        return self.graph.stages[self.settings.stage_id]


class StageReport(BaseModel, frozen=True):
    """Tells the launcher the stage's state."""

    state: Literal["starting", "ready", "alive", "drained", "failed"]
    message: str = ""
    status: int = 0
    """The status with which the stage is about to exit."""
    link_port: int = 0
    http_port: int = 0
