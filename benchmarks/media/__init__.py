"""The benchmarks of `make bench-media`.

Modules, from the top layer down:

- `__main__`: the list of parts.
- `conversion`: the part that converts video frames into a tensor.
"""
