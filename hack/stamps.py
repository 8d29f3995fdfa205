"""Records the inputs of a slow step, so that the step runs again only when they change."""

import hashlib
from pathlib import Path


class Stamp:
    """A file that holds the digest of a step's inputs: strings as they are, files by their content.

    Put it in the folder that the step creates, so that deleting the folder makes the step run again.
    """

    def __init__(self, path: Path, *inputs: str | Path) -> None:
        parts = [item.read_bytes() if isinstance(item, Path) else item.encode() for item in inputs]
        self._path = path
        self._digest = hashlib.sha256(b"\0".join(parts)).hexdigest()

    def is_current(self) -> bool:
        return self._path.exists() and self._path.read_text() == self._digest

    def write(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.write_text(self._digest)

    def clear(self) -> None:
        self._path.unlink(missing_ok=True)
