"""Everything that runs in a pipeline's pods: the gateway, the stages, and the launchers that start them.

Modules, from the top layer down:

- `local`: runs a whole pipeline on one machine, for `omnistage run`.
- `launcher`: starts and supervises native stage processes.
- `gateway`: the OpenAI-compatible HTTP server in front of a pipeline.
- `vllm_omni`: the launcher and the plugin that run vLLM-Omni in a cell.
- `stage`: the process of a native stage, which serves requests with one engine.
- `stage_client`: sends requests to native stages.
- `engines`: the code that runs models, such as vLLM, diffusers and Piper.
- `connectors`: connections and streams between the gateway and the stages.
- `processors`: functions that convert data between stages.
- `media`: decodes and encodes audio, images and video.
- `telemetry`: logs and traces.
- `process`: child processes, their output, the admin server, and other duties of a container.
- `resuming`: what an engine needs in order to resume a request.
- `prompts`: the chunks that prompt builders make for engines.
- `warmup`: recognizes warm-up requests.
- `abilities`: rejects requests that need a feature which the engine lacks.
- `input_stages`: lets an engine finish a request without its upstream stages.
- `current_request`: the id of the request that the current task serves.
- `hub`: downloads models from the Hugging Face Hub.
- `model_names`: the names that a request may give as `model`.
- `media_hosts`: matches URLs against `spec.gateway.mediaHosts`.
- `openai_voices`: OpenAI's voice names.
- `bulk`: thread pools for blocking work on large inputs.
- `threads`: runs blocking work that a cancellation must wait for.
- `memfd`: Linux's anonymous files.
- `tensors`: converts between PyTorch tensors and NumPy arrays.
- `chunks`: `Chunk`, the unit of every stream.
- `errors`: the errors that end a request or stop a stage from starting.
"""
