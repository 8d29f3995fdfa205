"""The metrics, the span and the log line of each request in a gateway.

Modules, from the top layer down:

- `request_metrics`: the outputs and the outcome of a request that reaches a stage or a cell.
- `request_context`: the status, span and log line of every HTTP request.
- `playback`: simulates a client's playback buffer, to count underruns.
- `metrics`: the definitions of the Prometheus metrics.
"""
