"""ASGI middleware for the head's API server. The launcher names each class in vLLM's `--middleware`.

A request passes `Authentication`, `RequestTracking`, `Screening` and `SharedVoices`, in that order.

Modules, from the top layer down:

- `voices`: shares uploaded voices between the cells of a pipeline.
- `screening`: parses each request, and applies the next two modules to it.
- `references`: finds the URLs and paths that a cell must not open.
- `aliases`: replaces a model alias by the served name.
- `request_tracking`: tags and counts requests, and rejects new ones during a drain.
- `api_counters`: the counts that the head reports to its launcher.
- `authentication`: admits only the pipeline's gateways and the head's own pod.
"""
