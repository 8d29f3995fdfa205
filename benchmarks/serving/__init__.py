"""The benchmarks of `make bench-serving`: whole pipelines, compared with other ways to serve them.

Modules, from the top layer down:

- `__main__`: the list of parts.
- `shares`: the part that shows each process's share of the CPU time, with real models.
- `costs`: the part that shows each process's CPU time for one chunk.
- `chat`: the part that compares chat with `vllm serve`.
- `voice`: the part that compares the voice pipeline with Ray Serve.
- `no_work`: the part that compares stages that do no work with Ray Serve.
- `cell`: the part that measures what the gateway adds to vLLM-Omni.
- `uploads`: the part that measures how large uploads delay speech.
- `open_streams`: the part that measures the memory and CPU of an open stream.
- `wake_ups`: the part that measures this machine's delay in waking a process.
- `on_ray`: runs a manifest's engines as Ray Serve deployments.
- `noop_engines`: three engines that do no work.
- `servers`: starts Omnistage, `vllm serve` or Ray Serve, and reads their CPU time.
- `clients`: a minimal HTTP client, which records when each piece of a response arrives.
"""
