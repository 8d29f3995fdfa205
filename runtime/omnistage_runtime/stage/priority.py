"""Lowers the CPU priority of a transcription stage that shares cores with stages that produce audio.

A long recording keeps every core busy for minutes and has no deadline. A stream that is playing has one for
each chunk. Between pods the containers' CPU requests decide, and this has no effect.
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
        # Where Linux shares the cores between sessions first, only the session's own priority counts.
        Path("/proc/self/autogroup").write_text(str(NICENESS))
