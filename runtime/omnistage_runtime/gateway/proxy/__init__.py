"""The gateway's backend for vLLM-Omni cells: a load-balancing reverse proxy.

It forwards the allowed routes as bytes or WebSocket messages, with aiohttp as its client, and validates no
request body. vLLM-Omni's admin routes are not exposed. A cell's *head* is its pod that runs the API server.

Modules, from the top layer down:

- `backend`: the `GatewayBackend` for cells.
- `handlers`: the ASGI app of each allowed route, which applies the route's routing policy.
- `websocket`: relays a WebSocket.
- `http_relay`: relays an HTTP request and its response.
- `videos`: merges the lists of video jobs of all cells.
- `retry`: waits for a cell, and tries a second one if the first fails.
- `upload`: reads or streams the body of a request.
- `response_body`: reads the body of a cell's response in pieces.
- `audio_metrics`: measures the audio in a relayed response.
- `proxied_request`: the state of one request, and the headers that its cell gets.
- `sticky_ids`: ids that name the cell that holds a job or a session.
- `headers`: removes hop-by-hop headers.
- `load_polling`: polls each head for its load.
- `cell_metrics`: merges the metrics of all cells into one page.
- `reachability`: checks whether any cell accepts connections.
- `pool`: the known cells, and load balancing among them.
- `capacity`: how many more requests a cell can take.
- `connections`: the authenticated HTTP session to the heads.
- `heads`: finds the heads in EndpointSlices.
"""
