"""Plans a cell: the pods that together run one vLLM-Omni server, which are a head and any number of workers.

Modules, from the top layer down:

- `plan`: returns the settings of each member, and how they differ from the deploy spec.
- `overrides`: the values that must be passed as `--stage-overrides`.
- `deploy_file`: builds one member's deploy file.
- `assignments`: the stages, replicas and devices of each member, in the order in which they load.
"""
