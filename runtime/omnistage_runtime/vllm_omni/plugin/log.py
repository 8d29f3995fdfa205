"""The plugin's logger."""

import logging

# vLLM gives a handler and a format only to the loggers under its own name.
logger = logging.getLogger("vllm.omnistage")
