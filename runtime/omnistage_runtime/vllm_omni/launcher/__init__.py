"""The launcher of a cell's pod, which runs that member's `vllm serve` commands.

Modules, from the top layer down:

- `pod`: the lifecycle of a member's pod, from its checks to its exit code.
- `admin_routes`: the pod's probes, metrics and load endpoint.
- `startup`: starts the member's commands in a safe order, and stops them.
- `heartbeat`: the connections over which the members of a cell share their states.
- `weights`: finds or downloads the model before vLLM-Omni starts.
- `warmup`: the request that a cell must serve before it becomes ready.
- `api_health`: polls the health of the head's API server.
- `draining`: waits for the requests in flight when the cell stops.
- `serve_process`: one running command, and the cause of its failure.
- `commands`: the command lines and the deploy file of a member.
- `monitor`: collects the plugin's stats, and feeds them to the next three modules.
- `stalls`: detects a cell that has hung.
- `cell_load`: computes the cell's load and its concurrency limit.
- `request_spans`: log lines and trace spans for each request in each stage.
- `cell_state`: the state of every member, from which a launcher takes all its decisions.
- `environment`: a launcher's settings, and the environment variables of its commands.
- `ascend`: the environment variables that Ascend's images need.
"""
