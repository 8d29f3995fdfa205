"""Python imports this at start-up, so every process that vLLM-Omni spawns is prepared without a wrapper."""

import omni_cpu

omni_cpu.prepare()
