"""What Omnistage adds to vLLM-Omni's own processes: its connector, and workarounds for upstream's.

The transport beneath `connector` is `sender`, `source`, `shelf` and `wire`. A request to the head passes
`authentication`, `door`, `screening` and `voices`. `zeromq` and `rendezvous` close the other ports.
"""

import functools


@functools.cache
def register() -> None:
    """The entry point in `vllm.general_plugins`, the one group that every process of a stage loads."""
    from omnistage_runtime.vllm_omni.plugin import address, lifecycle_hooks, rendezvous, workarounds
    from omnistage_runtime.vllm_omni.plugin.connector import omni_connector

    lifecycle_hooks.install()
    address.install()
    rendezvous.install()
    omni_connector.register()
    workarounds.apply()
