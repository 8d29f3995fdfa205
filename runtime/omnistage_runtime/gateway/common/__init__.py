"""What the native gateway and the proxy for cells have in common.

Modules, from the top layer down:

- `admission`: the middleware that checks the API key and the limits before a request's body is read.
- `backend`: the interface that each of the two backends implements.
- `options`: the settings of a gateway.
- `cors`: which web pages may call the API.
- `api_keys`: the API keys, read from a file.
- `activator`: makes requests wait while a pipeline scales up from zero.
- `discovery`: watches EndpointSlices.
- `endpoint_slices`: reads the fields of an EndpointSlice.
- `models`: the bodies of `/v1/models` and `/health`.
- `tasks`: the tasks that a pipeline supports, such as chat and speech.
- `video_api`: a page of video jobs, and the error for a malformed id.
"""
