"""What the launchers, stages and gateways need from their process and their container.

This package is copied into vLLM-Omni's image, so it may import only what that image has.

Modules, from the top layer down:

- `admin_server`: the HTTP server for probes, metrics and load reports.
- `devices`: which accelerators a process can see.
- `children`: starts a child process, and stops it with all of its descendants.
- `output`: forwards a child's output, and finds the error that caused its exit.
- `termination`: writes the container's termination message.
- `redaction`: removes secrets from logs and messages.
- `compile_cache`: carries compiled kernels from one pod to the next.
- `metrics`: the Prometheus metrics that stages and cell members share.
- `dev_shm`: removes what a crashed container left in /dev/shm.
- `init`: signal handling and reaping for process 1.
- `tuning`: garbage collector and file descriptor settings.
"""
