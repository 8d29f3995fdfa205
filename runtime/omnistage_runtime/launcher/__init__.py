"""Starts and supervises native stage processes, in a pod or under `omnistage run`.

Modules, from the top layer down:

- `pod`: the first process of a stage pod.
- `supervision`: runs stages together, and stops all of them when one exits or a signal arrives.
- `stage_process`: starts one stage process, watches it, and explains its exit.
"""
