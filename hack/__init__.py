"""Tools for working on Omnistage. None of this is in the wheel or the images.

Modules, from the top layer down:

- `demo`: `make demo`, which asks the voice pipeline a spoken question.
- `package_maps`: the import-linter contract that checks the map in each package's docstring.
- `reference`: writes the manual's field reference from the CRDs.
- `upstream`: runs the real vLLM-Omni, to write the catalogue and to check commands in tests.
- `sandbox`: a real Kubernetes cluster on this machine, with no Docker.
- `install`: `make install`, which sets up a fresh clone.
- `host`: checks whether this machine can run the sandbox's nodes.
- `stamps`: skips a slow step whose inputs have not changed.
- `paths`: where `install` puts things.
"""
