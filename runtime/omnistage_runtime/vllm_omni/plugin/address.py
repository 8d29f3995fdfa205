"""Keeps upstream's API server from finding its own address by a route to a public one.

It does so for a sending stage that it reaches over loopback or a local socket, and then advertises an address
on which that stage may not be listening.
"""

import os


def install() -> None:
    """Only a command's own process, which leads its session, talks to the stages."""
    if (host := os.environ.get("OMNISTAGE_HOST")) and os.getpid() == os.getsid(0):
        from vllm_omni.engine.stage_engine_core_client import StageEngineCoreClientBase

        StageEngineCoreClientBase._detect_local_ip = staticmethod(lambda: host)
