"""Lowers the CPU priority of a transcription stage that shares cores with stages that produce audio.

Transcribing a long recording keeps every core busy for minutes, and has no deadline. An audio stream that is
playing has a deadline for each chunk. The priority has no effect between pods, where the containers' CPU
requests decide.
"""

import contextlib
import os
from pathlib import Path

from omnistage_api import wiring

# Against a process of ordinary priority, this leaves about a quarter of a core.
NICENESS = 5


def lower_if_transcribing(stage: wiring.GraphStage, graph: wiring.Graph) -> None:
    """Lower the priority of this stage's processes, if it transcribes and another stage makes audio."""
    transcribes = stage.input_type == "audio" and stage.final_output_type != "audio"
    if not transcribes or all(other.final_output_type != "audio" for other in graph.stages):
        return
    with contextlib.suppress(OSError):
        # A stage leads a process group and a session of its own, which its engine's processes inherit.
        os.setpriority(os.PRIO_PGRP, 0, os.getpriority(os.PRIO_PROCESS, 0) + NICENESS)
        # With autogroup scheduling, Linux first divides the cores between sessions, so the session's priority
        # must be lowered too.
        Path("/proc/self/autogroup").write_text(str(NICENESS))
