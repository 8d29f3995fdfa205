"""The `omnistage` command, which is also installed as `kubectl omni`.

Modules, from the top layer down:

- `__main__`: `python -m omnistage`.
- `main`: runs the chosen command, and turns its errors into an exit code.
- `parser`: every command's flags and `--help` text.
- `bench`: `omnistage bench`.
- `generate`: `omnistage generate`.
- `run`: `omnistage run`.
- `plan`: `omnistage plan` and `omnistage render`.
- `fleet`: `omnistage fleet`.
- `status`: `omnistage status`.
- `rollout`: `omnistage rollout status`.
- `restart`: `omnistage restart`.
- `import_`: `omnistage import`.
- `catalog`: `omnistage catalog`.
- `examples`: `omnistage examples`.
- `crds`: `omnistage crds`.
- `operator`: `omnistage operator`.
- `pod_commands`: `omnistage gateway`, `stage` and `launcher-copy`, which a pipeline's pods run.
- `local_pipeline`: serves a pipeline as local processes, for `run` and `generate`.
- `operator_inputs`: reads the Helm values and the cluster's state.
- `live_snapshot`: reads from the cluster what `plan`, `render` and `fleet` need.
- `pipeline_status`: reads a pipeline from the cluster, and interprets its status.
- `files`: reads the files that commands are given.
- `tables`: aligns columns of text.
- `errors`: the exit codes, and the error that carries one.
"""
