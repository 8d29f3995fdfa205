"""The code inside the tiny MiniMax-H3 checkpoint, which upstream loads under `trust_remote_code`.

vLLM-Omni has no autoencoder for this model: it calls the two that the real checkpoint ships as Python files.
These modules wrap diffusers' implementations of both in the names that it calls. They leave out tiling across
devices, and decoding in chunks.
"""
