"""A stage pod that is deleted while its launcher is still importing."""

import pytest

from omnistage_api import wiring
from tests.support.runtime import commands
from tests.support.runtime.fake_pipelines import manifest
from tests.support.runtime.stage_pod import StagePod

pytestmark = pytest.mark.processes

# Process 1 loses a signal that has no handler, as any process loses one that it ignores.
SCRIPT = """
import os, signal, sys
from omnistage import main
signal.signal(signal.SIGTERM, signal.SIG_IGN)

class StopDuringImport:
    def find_spec(self, name, *_):
        if name == "omnistage_runtime.launcher.supervision":
            from omnistage_runtime.process import dev_shm, termination
            termination.LOG = Path("termination-log")
            dev_shm.FOLDER = Path("shm")
            os.kill(os.getpid(), signal.SIGTERM)

from pathlib import Path
sys.meta_path.insert(0, StopDuringImport())
raise SystemExit(main.main(["stage", "--config=.", "--revision=r1", "--host=127.0.0.1"]))
"""


def test_a_stop_signal_that_comes_before_the_handlers_is_not_lost(tmp_path):
    pod = StagePod(tmp_path, manifest(["thinker"]))
    with commands.Command(tmp_path, "-c", SCRIPT) as command:
        assert command.finish() == wiring.EXIT_STOPPED_EARLY, command.output
    assert "stopped before it was ready" in pod.termination_message
