"""The output folder. A file in it is always complete, and is replaced only if the user asks for that."""

import contextlib
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from omnistage.errors import INVALID, CommandError
from omnistage.generate.jobs import PromptJob


def pending_jobs(folder: Path, jobs: Sequence[PromptJob], resume: bool, overwrite: bool) -> list[PromptJob]:
    """Create the folder, check that it is writable, and return the jobs that are left to run."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        existing = {path.name for path in folder.iterdir()}
    except OSError as error:
        raise CommandError(f"{folder}: cannot write there: {error.strerror}", INVALID) from None
    if resume:
        return [job for job in jobs if not existing.issuperset(job.file_names.values())]
    conflicts = [name for job in jobs for name in job.file_names.values() if name in existing]
    if conflicts and not overwrite:
        message = f"{folder / conflicts[0]} exists; use --resume, --overwrite or another folder."
        raise CommandError(message, INVALID)
    return list(jobs)


def write(folder: Path, contents: dict[str, bytes]) -> None:
    """Write one prompt's files under temporary names, and rename them once all are written."""
    temporary_paths = {name: folder / f".{name}.{os.getpid()}.part" for name in contents}
    with contextlib.ExitStack() as cleanup:
        for name, path in temporary_paths.items():
            cleanup.callback(path.unlink, missing_ok=True)
            path.write_bytes(contents[name])
        for name, path in temporary_paths.items():
            path.replace(folder / name)
