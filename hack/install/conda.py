"""Fetches Kubernetes and its tools from conda-forge, and links them into build/bin."""

import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

from hack import paths
from hack.install.console import print_step, run
from hack.stamps import Stamp

PROGRAMS = {
    "kubernetes-server==1.34.3": ["kube-apiserver", "kube-controller-manager", "kube-scheduler"],
    "kubernetes-node==1.34.3": ["kubelet", "kube-proxy"],
    "kubernetes-client==1.34.3": ["kubectl"],
    "kubernetes-helm==4.2.0": ["helm"],
    "etcd==3.4.16": ["etcd"],
    "coredns==1.8.4": ["coredns"],
    "prometheus==2.34.0": ["prometheus"],
    "actionlint==1.7.12": ["actionlint"],
    # The version that Argo CD's interpreter implements.
    "lua==5.1.5": ["lua"],
}


def install() -> None:
    stamp = Stamp(paths.BIN / ".stamp", repr(PROGRAMS))
    if stamp.is_current() and paths.CONDA.exists():
        return
    print_step(f"Installing into build/bin, from conda-forge: {', '.join(PROGRAMS)}")
    shutil.rmtree(paths.CONDA, ignore_errors=True)
    fetch(paths.CONDA, list(PROGRAMS))
    for names in PROGRAMS.values():
        for name in names:
            _link(name)
    stamp.write()


def fetch(prefix: Path, packages: list[str]) -> None:
    """Install packages from conda-forge into the folder `prefix`."""
    run(_rattler_python(), "-m", __name__, prefix, *packages)


def _rattler_python() -> Path:
    """Return a Python that has rattler. It cannot be .venv's, which may itself have to be fetched."""
    python = paths.CONDA_CLIENT / "bin" / "python"
    stamp = Stamp(paths.CONDA_CLIENT / "packages.stamp", paths.LOCK)
    if not stamp.is_current():
        run(sys.executable, "-m", "venv", "--clear", paths.CONDA_CLIENT)
        run(python, "-m", "pip", "install", "--quiet", "--constraint", paths.LOCK, "py-rattler")
        stamp.write()
    return python


def _link(name: str) -> None:
    link = paths.BIN / name
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(Path("..", paths.CONDA.name, "bin", name))
    if not link.exists():
        sys.exit(f"conda-forge's packages have no program called {name}.")


async def _fetch(prefix: Path, packages: list[str]) -> None:
    import rattler

    paths.BUILD.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=paths.BUILD) as cache:
        records = await rattler.solve(
            ["conda-forge"],
            packages,
            gateway=rattler.Gateway(cache_dir=Path(cache, "index")),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=Path(cache, "packages"), show_progress=False)


if __name__ == "__main__":
    asyncio.run(_fetch(Path(sys.argv[1]), sys.argv[2:]))
