"""The benchmarks of `make bench`. Each result is a ratio or a count within one run.

A suite is a package, and each of its parts is a module with a `measure` function that yields table rows. The
first line of a part's docstring is its table's title. Of the tests, they import only tests/support.

Modules, from the top layer down:

- `__main__`: runs every suite, and writes results.json and the plots.
- `serving`: whole pipelines, compared with `vllm serve`, vLLM-Omni and Ray Serve.
- `data`: connectors, time to first audio, and Code2Wav.
- `media`: the conversion of video frames.
- `placement`: the operator and its scheduling.
- `suite`: the command line of one suite.
- `plots`: draws a table as a bar chart.
- `tables`: prints and saves tables.
- `comparison`: compares two systems in alternating rounds.
- `figures`: the spread of a repeated measurement, and the goal for it.
- `isolation`: runs a suite with no network but loopback.
"""
