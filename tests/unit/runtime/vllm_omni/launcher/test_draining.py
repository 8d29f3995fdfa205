"""How a drain sees a response that the kernel has not sent yet."""

import socket

from omnistage_runtime.vllm_omni.launcher import draining


def test_a_response_that_waits_in_the_kernel_is_still_being_sent():
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()):
        port = server.getsockname()[1]
        with server.accept()[0] as answer:
            assert not draining._is_sending(port)
            answer.send(bytes(1 << 24), socket.MSG_DONTWAIT)
            assert draining._is_sending(port)
