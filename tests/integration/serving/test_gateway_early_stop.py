"""A gateway pod that is deleted while it is still importing."""

import pytest

from omnistage_api import wiring
from tests.support.runtime import commands

pytestmark = pytest.mark.processes

# Process 1 loses a signal that has no handler, as any process loses one that it ignores.
SCRIPT = """
import asyncio, os, signal, socket
from omnistage import main
from omnistage_runtime.gateway.common import discovery
from omnistage_runtime.gateway.http import listeners
signal.signal(signal.SIGTERM, signal.SIG_IGN)

class Watcher:
    def __init__(self, selector):
        os.kill(os.getpid(), signal.SIGTERM)

    async def follow(self, update):
        await asyncio.Future()

discovery.in_pod = Watcher
listeners.listen = lambda port: socket.create_server(("127.0.0.1", 0))
raise SystemExit(main.main(["gateway", "--config=.", "--revision=r1", "--service=stages"]))
"""


@pytest.mark.parametrize("runtime", ["native", "vllm-omni"])
def test_a_stop_signal_that_comes_before_the_handler_is_not_lost(tmp_path, runtime):
    graph = wiring.Graph(served_model_name="demo", async_chunk=True, stages=[], runtime=runtime)
    (tmp_path / wiring.GRAPH_FILE).write_text(graph.model_dump_json())
    (tmp_path / wiring.TOKEN_FILE).write_text("token")
    with commands.Command(tmp_path, "-c", SCRIPT) as command:
        assert command.finish() == 0, command.output
    assert "Traceback" not in command.output
