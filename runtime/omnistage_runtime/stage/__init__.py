"""The process of a native stage, which serves the gateway's requests with one engine.

Modules, from the top layer down:

- `__main__`: the entry point that a launcher starts.
- `lifecycle`: loads, warms up, serves and drains the stage.
- `admin_routes`: the stage's probe, metrics and load report.
- `load_metrics`: exports the stage's load to Prometheus.
- `load_monitor`: measures load, admits requests and detects stalls.
- `admission`: decides whether one more request may queue.
- `server`: accepts connections, and keeps the table of requests.
- `videos`: asynchronous video jobs.
- `requests`: runs one request through the processors and the engine.
- `resumption`: the stage's part in resuming a request.
- `processed_edge`: runs a producer on an outgoing edge.
- `downstream`: the connections to downstream stages.
- `request_stats`: one request's times and token counts.
- `loading`: loads the engine and the processors, and runs the warm-up requests.
- `priority`: lowers the CPU priority of a transcription stage.
- `control`: the messages between a stage and its launcher.
- `metrics`: the Prometheus metrics of requests.
"""
