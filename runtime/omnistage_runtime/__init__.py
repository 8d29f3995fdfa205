"""The native runtime: a gateway, stage processes, their engines, and the links between them."""
