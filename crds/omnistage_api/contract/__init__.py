"""What the operator, the gateways and the stage pods must agree on, apart from the files in `wiring`.

A running revision keeps its images when the operator is upgraded. So older pods read these values, and the
names of fields, ports and variables must not change.

Modules, from the top layer down:

- `cell_connectors`: the traits of vLLM-Omni's connectors, and how their settings are adapted to pods.
- `cell_member`: the settings and ports of the pods of a cell.
- `cell_routes`: which of vLLM-Omni's routes the gateway forwards, and to which cell.
- `gateway_memory`: how a gateway container's memory is divided.
- `gateway_settings`: the settings that a gateway pod gets in an environment variable.
- `kv_config`: the native runtime's `omni_kv_config`.
- `load`: the responses of `/load`.
- `native_connectors`: the names and settings of the native runtime's connectors.
- `processor_names`: the built-in processors, and which of a stage's processors runs.
- `routes`: the stages that each kind of request runs.
"""
