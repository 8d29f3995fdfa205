"""The client side of the stage protocol. Its users are the gateway, and a stage that owns a video job.

Modules, from the top layer down:

- `generation_calls`: what each stage is sent for an image or a video.
- `attempts`: runs one attempt at a request on chosen replicas.
- `replica`: the connection to one replica of a stage.
- `journal`: records a request's progress, so that it can be resumed.
- `ordering`: delays a chunk until the chunks that it depends on have arrived.
- `interruptions`: counts and logs the requests that lose a stage.
"""
