"""Keeps a gateway within its container's memory limit, by counting what each request allocates.

Modules, from the top layer down:

- `spool`: a temporary file for a large response.
- `buffers`: counts a buffer that grows and shrinks.
- `budget`: the budget that all requests share, and the functions that reserve from it.
- `heap`: returns freed memory to the kernel, and measures the memory that no request counts.
"""
