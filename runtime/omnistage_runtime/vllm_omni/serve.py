"""Runs vLLM-Omni's command line with its ZeroMQ sockets authenticated.

The plugin is loaded too late for that: an engine's handshake comes first, and the coordinator never loads
plugins. This module reaches every process, because `multiprocessing` runs the main module again, as
`__mp_main__`, in each process that it spawns.
"""

import runpy

from omnistage_runtime.vllm_omni import zeromq

if __name__ in ("__main__", "__mp_main__"):
    zeromq.authenticate_tcp_sockets()
    runpy.run_module("vllm_omni.entrypoints.cli.main", run_name=__name__)
