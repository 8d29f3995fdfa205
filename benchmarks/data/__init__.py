"""The benchmarks of `make bench-data`: connectors, time to first audio, and Code2Wav.

Modules, from the top layer down:

- `__main__`: the list of parts.
- `round_trip`: the part that measures each connector's latency.
- `bulk`: the part that measures each connector's bandwidth.
- `first_audio`: the part that measures time to first audio, with and without `async_chunk`.
- `streams`: the part that counts the streams that Code2Wav serves with no gap.
- `batching`: the part that measures Code2Wav with and without batching.
- `transfers`: times every transport, for `round_trip` and `bulk`.
- `transports`: each way to move a tensor between two processes.
- `peer`: one end of a timed transfer.
- `decoders`: loads Code2Wav engines and simulates their clients, for `streams` and `batching`.
"""
