"""The vLLM plugin, which is Omnistage's code inside vLLM-Omni's own processes.

Most of it patches vLLM-Omni's classes. It observes them for the launcher, closes ports, or fixes a bug.

Modules, from the top layer down:

- `middleware`: the ASGI middleware of the head's API server.
- `connector`: OmnistageConnector, which carries payloads between stages.
- `workarounds`: fixes for vLLM-Omni's bugs, each for the releases that have the bug.
- `lifecycle_hooks`: reports the stages, and when their processes load, fail and exit.
- `scheduler_hooks`: attaches a meter to each engine's scheduler, and reports its stats.
- `scheduler_meter`: measures an engine's steps, utilization and requests.
- `diffusion_progress`: detects progress inside one long diffusion job.
- `rendezvous`: keeps PyTorch's rendezvous store on loopback.
- `address`: makes the API server advertise the pod's address.
- `log`: the plugin's logger.
"""

import functools


@functools.cache
def register() -> None:
    """Install the plugin. It is an entry point in `vllm.general_plugins`, which every stage process loads."""
    # Imported here, because they import vLLM-Omni, and the other modules must be usable without it.
    from omnistage_runtime.vllm_omni.plugin import address, lifecycle_hooks, rendezvous, workarounds
    from omnistage_runtime.vllm_omni.plugin.connector import omni_connector

    lifecycle_hooks.install()
    address.install()
    rendezvous.install()
    omni_connector.register()
    workarounds.apply()
