"""A launcher as a real process, and every process that comes from it."""

import contextlib
import os
import re
import subprocess
import sys
import time
import uuid

import psutil

from hack import paths
from tests.support.runtime.waits import TIMEOUT_SECONDS

_MARK = "OMNISTAGE_TEST_RUN"
_ENV = {
    "PYTHONPATH": str(paths.ROOT),
    "HF_HUB_OFFLINE": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    # Otherwise vLLM's process titles overwrite the environment, and with it the mark.
    "SPT_NOENV": "1",
    # One thread each, so that several models can share a small machine.
    "OMP_NUM_THREADS": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
}


class Command:
    """Python with these arguments, working in `folder`. Use it as a context manager.

    Keywords are environment variables, and None unsets one.
    """

    def __init__(self, folder, *arguments, **env):
        self.folder, self._output, self._mark = folder, folder / "output", uuid.uuid4().hex
        env = os.environ | _ENV | env | {_MARK: self._mark}
        with self._output.open("wb") as output:
            self.process = subprocess.Popen(
                [sys.executable, *map(str, arguments)],
                cwd=folder,
                env={name: value for name, value in env.items() if value is not None},
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()

    @property
    def output(self):
        return self._output.read_text()

    def expect(self, pattern, seconds=TIMEOUT_SECONDS):
        """Wait until the output matches."""
        self._wait(lambda: re.search(pattern, self.output) or self.process.poll() is not None, seconds)
        match = re.search(pattern, self.output)
        assert match, self.output
        return match

    def url(self, seconds=TIMEOUT_SECONDS):
        return self.expect(r"Serving the model '.*' at (\S+)\n", seconds)[1]

    def finish(self):
        """Wait until neither it nor anything that it started is left, and return its exit status."""
        self._wait(lambda: self.process.poll() is not None and not self.family(), TIMEOUT_SECONDS)
        return self.process.returncode

    def family(self):
        """Its living processes, found by a variable that they inherit, so that orphans count too."""
        found = psutil.process_iter(["environ"], ad_value={})
        return [process for process in found if (process.info["environ"] or {}).get(_MARK) == self._mark]

    def _wait(self, condition, seconds):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, f"{self.output}\nStill running: {self.family()}"
            time.sleep(0.02)


def run(folder, manifest, *options, **env):
    """`omnistage run` on a free port, with its logs in `folder`."""
    arguments = ("-m", "omnistage", "run", "-f", manifest, "--port", 0, "--logs", folder / "logs", *options)
    return Command(folder, *arguments, **env)
