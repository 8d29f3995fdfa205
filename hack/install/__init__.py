"""`make install`: sets up a fresh clone. Run it as `python3 -m hack.install [STEP...]`.

It runs before .venv exists, so these modules import only the standard library at their top. A step that
needs another package runs itself again, under a Python that has that package.

Modules, from the top layer down:

- `__main__`: the command line, and what each step installs.
- `lock`: rewrites requirements/lock.txt from .venv.
- `venv`: creates .venv.
- `models`: downloads the voice pipeline's models.
- `extra_packages`: installs vLLM-Omni and the benchmarks' tools, outside .venv.
- `connectors`: installs NIXL and Mooncake, outside .venv.
- `browser`: provides Chromium.
- `debian`: builds the Debian root file systems of the sandbox's nodes and images.
- `newest`: creates an environment with the newest Python and dependencies.
- `pythons`: fetches a version of Python.
- `conda`: fetches Kubernetes and other programs from conda-forge.
- `console`: prints progress, and runs commands.
"""
