"""Who can talk to the ZeroMQ sockets of a cell's processes."""

import os
import subprocess
import sys

import pytest

from hack import paths
from omnistage_runtime.vllm_omni import zeromq
from tests.support.vllm_omni import fake_cells

pytestmark = pytest.mark.processes

# In place of upstream's command line. The listener is a spawned process, as upstream's coordinator is.
MAIN = """
import multiprocessing, sys, peers
if __name__ == "__main__":
    process = multiprocessing.get_context("spawn").Process(target=getattr(peers, sys.argv[1]))
    process.start()
    process.join()
"""
PEERS = """
import sys, zmq

def listen():
    with zmq.Context().socket(zmq.PULL) as socket:
        print(socket.bind_to_random_port("tcp://127.0.0.1"), flush=True)
        print(socket.recv_string())

def send():
    with zmq.Context().socket(zmq.PUSH) as socket:
        ends = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED
        monitor = socket.get_monitor_socket(ends)
        socket.connect(f"tcp://127.0.0.1:{sys.argv[2]}")
        socket.send_string(sys.argv[3])
        monitor.recv_multipart()
        socket.disable_monitor()
        socket.close(linger=500)
        socket.context.destroy()
"""


def test_a_socket_takes_messages_only_from_processes_with_the_cell_s_key(tmp_path):
    (fake_cells.install(tmp_path) / "vllm_omni/entrypoints/cli/main.py").write_text(MAIN)
    (tmp_path / "peers.py").write_text(PEERS)
    own = os.environ | {"PYTHONPATH": f"{tmp_path}:{paths.ROOT}", zeromq.KEY_VARIABLE: zeromq.new_key()}
    other = own | {zeromq.KEY_VARIABLE: zeromq.new_key()}
    launched = [sys.executable, "-m", "omnistage_runtime.vllm_omni.serve"]
    plain = [sys.executable, "-m", "vllm_omni.entrypoints.cli.main"]
    with subprocess.Popen([*launched, "listen"], env=own, stdout=subprocess.PIPE, text=True) as listener:
        port = listener.stdout.readline().strip()
        for command, env, name in (
            (plain, own, "no key"),
            (launched, other, "other"),
            (launched, own, "own"),
        ):
            subprocess.run([*command, "send", port, name], env=env, check=True)
        assert listener.stdout.read() == "own\n"
