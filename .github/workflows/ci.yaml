name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
  # A dependency's new release can break a fresh install when nothing here has changed.
  schedule:
    - cron: "17 4 * * 1"

# Nothing is pushed or published, and no secret is used.
permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    name: Lint, the wheel on the newest Python, and tests
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        # The upgrade tests take the last release from the history.
        with: {persist-credentials: false, fetch-depth: 0}
      - uses: ./.github/actions/free-disk
      # The sandbox's images share .venv with the host, and have this Python.
      - uses: actions/setup-python@v6
        with: {python-version: "3.11"}
      - name: Run .ci/run as root, which real nodes need
        run: sudo --set-home env "PATH=$PATH" "LD_LIBRARY_PATH=$LD_LIBRARY_PATH" bash .ci/run
      - name: Let the runner read the clusters' logs
        if: failure()
        run: if [ -d build/logs ]; then sudo chown --recursive "$USER" build/logs; fi
      - uses: actions/upload-artifact@v4
        if: failure()
        with: {name: logs, path: build/logs, retention-days: 7, if-no-files-found: ignore}

  kind:
    name: The demo on kind
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: ./.github/actions/free-disk
      - uses: actions/setup-python@v6
        with: {python-version: "3.11"}
      # The runner has Docker and kind. Four nodes need more inotify instances than it allows.
      - run: sudo sysctl fs.inotify.max_user_instances=512 fs.inotify.max_user_watches=524288
      - run: make demo CLUSTER=kind
      - uses: actions/upload-artifact@v4
        with: {name: demo, path: build/demo, retention-days: 7, if-no-files-found: error}

  images:
    name: Build ${{ matrix.file }} on ${{ matrix.base }}, ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - {file: omnistage, base: "python:3.11-slim", runner: ubuntu-24.04}
          - {file: omnistage, base: "python:3.11-slim", runner: ubuntu-24.04-arm}
          - {file: runtime, base: "vllm/vllm-openai-cpu:v0.30.0", runner: ubuntu-24.04}
          - {file: runtime, base: "vllm/vllm-openai:v0.30.0", runner: ubuntu-24.04}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      FILE: deploy/docker/${{ matrix.file }}.Dockerfile
      BASE: ${{ matrix.base }}
      MODULES: >-
        ${{ matrix.file == 'runtime' && 'omnistage_runtime.launcher.pod, omnistage_runtime.stage.__main__'
        || 'omnistage_operator.controller.manager, omnistage_runtime.gateway.pod' }}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: ./.github/actions/free-disk
      - run: docker build --file "$FILE" --build-arg BASE --tag built .
      - name: Import what its pods run, with their limits
        run: docker run --rm --read-only --tmpfs /tmp --cap-drop ALL --network none built python3 -c "import $MODULES"
