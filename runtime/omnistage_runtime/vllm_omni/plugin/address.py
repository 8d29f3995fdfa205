"""Makes vLLM-Omni's API server use the pod's address as its own.

If the API server reaches a sending stage over loopback or a local socket, it advertises its own address for
that stage. vLLM-Omni finds that address by looking up the route to a public address, and the stage may not be
listening on the result.
"""

import os


def install() -> None:
    host = os.environ.get("OMNISTAGE_HOST")
    # Only a command's main process, which leads its session, talks to the stages.
    is_main_process = os.getpid() == os.getsid(0)
    if host and is_main_process:
        from vllm_omni.engine.stage_engine_core_client import StageEngineCoreClientBase

        StageEngineCoreClientBase._detect_local_ip = staticmethod(lambda: host)
