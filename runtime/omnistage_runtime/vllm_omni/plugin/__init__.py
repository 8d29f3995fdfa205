"""What Omnistage adds to vLLM-Omni's own processes: its connector, and workarounds for upstream's.

Only `connector` and `workarounds` import upstream. The transport beneath them is `sender`, `source`,
`shelf` and `wire`.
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
