"""The gateway's backend for native stages. It implements the OpenAI routes, and runs requests on stages.

A response is *whole* if it is not streamed: the client gets it in one piece, at the end.

Modules, from the top layer down:

- `backend`: the `GatewayBackend` for native stages.
- `routes`: the handlers of the API routes.
- `parsing`: reads and validates request bodies within the memory budget.
- `served_pipeline`: the pipeline as a handler sees it.
- `dispatcher`: runs one request through its stages.
- `recovery`: decides whether a failed attempt is resumed, starts over or fails.
- `replica_picker`: chooses the replicas for each attempt of a request.
- `video_routing`: finds and calls the replica that holds a video job.
- `pool`: the known replicas and the connections to them.
- `stage_endpoints`: finds the replicas in EndpointSlices.
- `output_buffer`: keeps the outputs of a response that is not streamed.
- `large_json`: writes a large JSON response in pieces.
- `audio`: decodes uploaded audio, and encodes the audio of responses.
- `media_urls`: loads `data:` URLs, and downloads http(s) URLs from allowed hosts (the SSRF protection).
- `probing`: checks an uploaded file, and reads its dimensions and duration.
"""
