"""What Omnistage adds to vLLM-Omni's own processes: its connector, and workarounds for upstream's.

The transport beneath `connector` is `sender`, `source`, `shelf` and `wire`. A request to the head passes
`authentication`, `door`, `screening` and `voices`. `zeromq` and `rendezvous` close the other ports.
"""

import functools
import logging

# vLLM gives a handler and a format only to the loggers under its own name.
logger = logging.getLogger("vllm.omnistage")


@functools.cache
def register() -> None:
    """The entry point in `vllm.general_plugins`, the one group that every process of a stage loads."""
    from omnistage_runtime.vllm_omni.plugin import address, connector, rendezvous, reporting, workarounds

    reporting.install()
    address.install()
    rendezvous.install()
    connector.register()
    workarounds.apply()
