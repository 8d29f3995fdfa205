"""Tests that run vLLM-Omni's real engine on a CPU, with tiny checkpoints of random weights."""
