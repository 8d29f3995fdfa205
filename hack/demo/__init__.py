"""`make demo`: serves deploy/voice.yaml, asks it a spoken question, and cleans up.

Modules, from the top layer down:

- `__main__`: the command line.
- `targets`: serves the pipeline in the sandbox, in kind, or as local processes.
- `kind`: creates a kind cluster with Omnistage's images.
- `conversation`: sends the question, and collects the response.
"""
