"""What a launcher and its stage process say to each other: one assignment down, then reports up.

They share a socket, one JSON object to a line. The stage also reads its closing as the launcher's death.
"""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from omnistage_api import wiring
from omnistage_api.v1alpha1.policies import Timeouts

# How often a serving stage's event loop reports that it is turning.
ALIVE_SECONDS = 0.5


class StageAssignment(BaseModel, frozen=True):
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
    state: Literal["starting", "ready", "alive", "drained", "failed"]
    message: str = ""
    status: int = 0
    """The one that it is about to exit with."""
    link_port: int = 0
    http_port: int = 0
