"""`omnistage bench`: an ordinary HTTP client that measures a running pipeline's latency and throughput.

Modules, from the top layer down:

- `command`: the command itself.
- `text`: prints the report as tables.
- `report`: the report, which `-o json` prints.
- `load_generator`: keeps a number of requests in flight.
- `summary`: computes latencies, gaps and rates from the recordings.
- `recording`: records when the text and audio of a streamed response arrive.
- `audio_duration`: the duration of each chunk of streamed audio.
- `workload`: the task, the prompts and the requests.
"""
