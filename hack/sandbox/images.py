"""Builds the images from the real Dockerfiles, and puts them on the nodes.

Importing an image into a node takes far longer than starting the node. So the images are unpacked once, into
a containerd store that is kept between runs, and each node starts from hard links to it.
"""

import fcntl
import logging
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from hack import paths
from hack.sandbox import chroot
from hack.sandbox.workspace import Workspace
from hack.stamps import Stamp

OMNISTAGE = "localhost/omnistage:dev"
RUNTIME = {platform: f"localhost/omnistage-runtime:{platform}" for platform in ("cuda", "npu", "xpu", "cpu")}
VLLM_OMNI = {platform: f"localhost/vllm-omni:{platform}" for platform in RUNTIME}
UPSTREAM = "/opt/vllm-omni"  # Where the vLLM-Omni image expects build/vllm-omni.
ENGINES = "/opt/engines"  # Where the runtime image expects .venv (files/base-images.Dockerfile).

_CACHE = paths.DEBIAN / "images"
_STORE = _CACHE / "containerd"
_LAYERS = _CACHE / "buildah"

logger = logging.getLogger(__name__)


class Source(NamedTuple):
    """A checkout of Omnistage, and the names of the images that are built from it."""

    root: Path
    omnistage: str
    runtime: Mapping[str, str]

    @property
    def dockerfiles(self) -> Path:
        return self.root / "deploy" / "docker"

    @property
    def context(self) -> list[Path]:
        """The build context: .dockerignore, and the paths that it allows."""
        ignore = self.root / ".dockerignore"
        lines = ignore.read_text().splitlines()
        return [ignore, *(self.root / line[1:] for line in lines if line.startswith("!"))]


def provide(workspace: Workspace, stores: Iterable[Path], others: Iterable[Source] = ()) -> None:
    """Make each of `stores` a containerd store with images of this checkout as it is now, and of `others`."""
    for folder in (_STORE, _LAYERS):
        folder.mkdir(parents=True, exist_ok=True)
    with (_CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for source in (Source(paths.ROOT, OMNISTAGE, RUNTIME), *others):
            _build_if_changed(workspace, source)
        for store in stores:
            _copy_store(workspace, store)


def _build_if_changed(workspace: Workspace, source: Source) -> None:
    files = _files([*source.context, source.dockerfiles, chroot.FILES])
    stamp = Stamp(_CACHE / f"{source.omnistage.rpartition(':')[2]}.stamp", *map(str, files), *files)
    if stamp.is_current():
        return
    logger.info("Building the images (minutes the first time); see %s", workspace.logs / "images.log")
    stamp.clear()
    workspace.run("images", _build_command(source))
    stamp.write()


def _build_command(source: Source) -> list[str]:
    environment: dict[str, str | Path] = {
        "BASE_ROOT": paths.BASE_ROOT,
        "DOCKERFILES": source.dockerfiles,
        "OMNISTAGE_IMAGE": source.omnistage,
        "RUNTIME_IMAGES": " ".join(source.runtime.values()),
        "VLLM_OMNI_IMAGES": " ".join(VLLM_OMNI.values()),
        "INDEX": os.environ.get("PIP_INDEX_URL", "https://pypi.org/simple"),
        **{name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")},
    }
    mounts = [
        chroot.Mount(_LAYERS, "/var/lib/containers", "rw"),
        chroot.Mount(_STORE, "/var/lib/containerd", "rw"),
        chroot.Mount(paths.VENV, ENGINES),
        chroot.Mount(Path("/etc/resolv.conf"), "/etc/resolv.conf"),
        chroot.Mount(Path(os.environ.get("PIP_CERT", "/etc/ssl/certs/ca-certificates.crt")), "/run/ca.crt"),
        # buildah would walk all of .venv and build/ only to ignore them.
        *(chroot.Mount(path, f"/context/{path.relative_to(source.root)}") for path in source.context),
    ]
    return chroot.command("images.sh", environment, mounts)


def _files(roots: Iterable[Path]) -> list[Path]:
    found = (path for root in roots for path in (root, *root.rglob("*")))
    return sorted(path for path in found if path.is_file() and "__pycache__" not in path.parts)


def _copy_store(workspace: Workspace, store: Path) -> None:
    """Create a node's store. Layers never change, so they are hard links. The databases are real copies."""
    store.parent.mkdir(parents=True, exist_ok=True)
    workspace.run("images", ["cp", "--archive", "--link", _STORE, store])
    for database in store.glob("*/*.db"):
        database.unlink()
        shutil.copy(_STORE / database.relative_to(store), database)
