"""`omnistage fleet`: shows the cluster's devices, who holds them, and the queue.

Modules, from the top layer down:

- `command`: the command itself.
- `text`: formats the report as tables.
- `report`: builds the report, which `-o json` prints.
"""
