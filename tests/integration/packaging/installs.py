"""Builds and installs the working tree as a user would: with pip, into virtualenvs outside the checkout."""

import contextlib
import os
import shutil
import subprocess
import sys
import time
import zipfile

from hack import paths

PATIENCE = 90
# What could lead Python, or git, back to the checkout.
ENV = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("PYTHON", "GIT_", "VIRTUAL_ENV"))
}


def call(*command, cwd, input=None, status=0):
    result = subprocess.run(command, cwd=cwd, env=ENV, input=input or "", capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def repository(folder):
    """A git repository of the working tree as it is now, committed or not."""
    listed = call("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=paths.ROOT)
    for name in listed.stdout.split("\0"):
        if (paths.ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(paths.ROOT / name, folder / name)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.test", "-c", "commit.gpgsign=false")
    for words in (["init"], ["add", "."], ["commit", "--message=The working tree"]):
        call(*git, *words, cwd=folder)
    return folder


def build(source, target, folder):
    call(sys.executable, "-m", "hatchling", "build", "--target", target, "--directory", folder, cwd=source)
    (built,) = folder.iterdir()
    return built


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


class Install:
    """A fresh virtualenv, and an empty folder to work in."""

    def __init__(self, folder):
        self.bin, self.cwd = folder / "venv" / "bin", folder / "work"
        self.cwd.mkdir()
        call(sys.executable, "-m", "venv", "--without-pip", folder / "venv", cwd=self.cwd)
        (self.site,) = folder.glob("venv/lib/python*/site-packages")

    def pip(self, *arguments):
        return call(
            sys.executable, "-m", "pip", "--python", self.bin / "python", *arguments, cwd=self.cwd
        ).stdout

    def add(self, requirement):
        self.pip("install", "--no-compile", "--constraint", paths.REQUIREMENTS / "lock.txt", requirement)

    def borrow_dependencies(self, other):
        """pip still resolves them, and finds that it need not unpack them again."""
        for entry in other.site.iterdir():
            if not entry.name.startswith("omnistage"):
                (self.site / entry.name).symlink_to(entry)

    def files(self):
        """Omnistage's own, and its metadata."""
        found = [*self.site.glob("omnistage*/**/*")]
        installers = {"RECORD", "direct_url.json", "INSTALLER", "REQUESTED"}
        return {
            str(file.relative_to(self.site)): file.read_bytes()
            for file in found
            if file.is_file() and file.suffix != ".pyc" and file.name not in installers
        }

    def python(self, code, *arguments):
        return call(self.bin / "python", "-c", code, *arguments, cwd=self.cwd).stdout

    def omnistage(self, *arguments, **options):
        return call(self.bin / "omnistage", *arguments, cwd=self.cwd, **options)

    def running(self, *arguments, **env):
        return running(self.bin / "omnistage", self.cwd, *arguments, **env)


@contextlib.contextmanager
def running(program, cwd, *arguments, **env):
    """Gives a function that waits for a condition on the output. The command must stop cleanly."""
    log = cwd / f"{arguments[0]}.log"
    with log.open("w") as output:
        command = [program, *arguments]
        process = subprocess.Popen(command, cwd=cwd, env=ENV | env, stdout=output, stderr=output)

    def until(check):
        deadline = time.monotonic() + PATIENCE
        while not (result := check(log.read_text())):
            assert process.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        return result

    try:
        yield until
    finally:
        process.terminate()
        status = process.wait(PATIENCE)
    assert (status, "Traceback" in log.read_text()) == (0, False), log.read_text()
