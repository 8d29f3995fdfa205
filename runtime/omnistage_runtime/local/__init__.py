"""Runs a whole pipeline on this machine, for `omnistage run`. Everything listens on loopback.

Modules, from the top layer down:

- `cell`: runs a `vllm-omni` pipeline.
- `native`: runs a `native` pipeline.
- `replica_processes`: starts and restarts the native stage processes.
- `machine`: this machine's platform and address, and progress messages on its console.
"""
