"""The output folder. A file in it is whole, and is replaced only when that was asked for."""

import contextlib
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from omnistage.errors import INVALID, CommandError
from omnistage.generate.jobs import Job


def pending(folder: Path, jobs: Sequence[Job], resume: bool, overwrite: bool) -> list[Job]:
    """The jobs that are to run, once the folder is known to take their outputs."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        present = {path.name for path in folder.iterdir()}
    except OSError as error:
        raise CommandError(f"{folder}: cannot write there: {error.strerror}", INVALID) from None
    if resume:
        return [job for job in jobs if not present.issuperset(job.outputs.values())]
    taken = [name for job in jobs for name in job.outputs.values() if name in present]
    if taken and not overwrite:
        raise CommandError(
            f"{folder / taken[0]} exists; use --resume, --overwrite or another folder.", INVALID
        )
    return list(jobs)


def write(folder: Path, contents: dict[str, bytes]) -> None:
    """One prompt's files. None takes its name until all are written."""
    drafts = {name: folder / f".{name}.{os.getpid()}.part" for name in contents}
    with contextlib.ExitStack() as cleanup:
        for name, draft in drafts.items():
            cleanup.callback(draft.unlink, missing_ok=True)
            draft.write_bytes(contents[name])
        for name, draft in drafts.items():
            draft.replace(folder / name)
