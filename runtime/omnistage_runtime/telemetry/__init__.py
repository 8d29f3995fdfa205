"""Logs and traces.

Modules, from the top layer down:

- `request_scope`: gives a request its id in the log, its span, and a final log line.
- `tracing`: OpenTelemetry spans, which do nothing while tracing is off.
- `otlp`: checks OpenTelemetry's variables, and exports spans.
- `logs`: the log format.
"""
