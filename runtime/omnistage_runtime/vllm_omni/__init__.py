"""The code that runs inside vLLM-Omni's stock images. It may import only what those images already have.

A cell is one vLLM-Omni server, and each of its pods is a member. In each pod, the launcher starts
`vllm serve` commands, and vLLM loads the plugin into their processes.

Modules, from the top layer down:

- `entry`: the command of a cell's container, which starts the launcher.
- `launcher`: starts, watches, drains and stops the commands of one member.
- `plugin`: the code that is loaded into vLLM-Omni's own processes.
- `serve`: vLLM-Omni's command line, with ZeroMQ authentication turned on.
- `bundle`: the copy of this package that an init container writes into the pod.
- `image`: checks the versions and the pipelines that the image has.
- `ipc`: the events that a command's processes send to their launcher.
- `stats`: the measurements in those events.
- `model_outputs`: what the head tells the launcher about its model.
- `request_tags`: carries a request's id and trace context to every stage.
- `credentials`: the credentials that the head's API port accepts.
- `zeromq`: CURVE security for vLLM-Omni's ZeroMQ sockets.
"""
