"""The gateway's HTTP and WebSocket server, and the forms of its responses and errors.

Modules, from the top layer down:

- `response_writer`: adds the common headers to a response, and reports an error at any point in it.
- `websocket_memory`: counts incoming WebSocket messages against the memory budget.
- `http_server`: runs an ASGI app on uvicorn's protocols.
- `acceptor`: accepts connections in batches.
- `client_connection`: idle time-outs and the lingering close of a client's connection.
- `listeners`: listening sockets and their TCP options.
- `error_handlers`: converts FastAPI's errors to OpenAI's format.
- `responses`: error bodies, server-sent events and streamed responses.
- `slow_uploads`: the minimum rate of a request body.
- `media_types`: the media types of bodies.
"""
