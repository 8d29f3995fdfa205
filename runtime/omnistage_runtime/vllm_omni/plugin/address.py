"""Makes upstream's API server use the pod's address as its own.

Upstream finds its address by a route to a public one, for a sending stage that it reaches over loopback or a
local socket. It then advertises an address on which that stage may not be listening.
"""

import os


def install() -> None:
    host = os.environ.get("OMNISTAGE_HOST")
    # Only a command's main process, which leads its session, talks to the stages.
    is_main_process = os.getpid() == os.getsid(0)
    if host and is_main_process:
        from vllm_omni.engine.stage_engine_core_client import StageEngineCoreClientBase

        StageEngineCoreClientBase._detect_local_ip = staticmethod(lambda: host)
