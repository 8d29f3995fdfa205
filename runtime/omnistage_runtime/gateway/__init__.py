"""The gateway: the OpenAI-compatible HTTP server in front of a pipeline.

It loads no model, and its only state is the requests in flight. One server runs either of two backends:
`native` for Omnistage's own stages, and `proxy` for vLLM-Omni cells.

Modules, from the top layer down:

- `pod`: the entry point in a gateway pod. It chooses the backend and starts discovery.
- `server`: serves the API port and the admin port until the gateway shuts down.
- `app`: the ASGI app of the API port.
- `admin`: the admin port, with `/load` and `/metrics`.
- `drain`: graceful shutdown after SIGTERM.
- `reachability`: tracks the stages that the gateway cannot reach.
- `playground`: the web page at `/`.
- `native`: the backend for native stages, which implements the OpenAI routes.
- `proxy`: the backend for cells, which forwards requests to vLLM-Omni.
- `common`: what both backends use: admission control, API keys, CORS, discovery and options.
- `http`: the HTTP and WebSocket server, responses and errors.
- `memory`: the memory budget of the requests in flight.
- `observability`: the metrics, span and log line of each request.
"""
