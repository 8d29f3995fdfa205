"""What runs inside vLLM-Omni's own images. It may import only what they already have."""
