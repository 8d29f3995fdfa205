"""The data plane: connectors beside vLLM-Omni's and the limits, first audio, and Code2Wav."""
