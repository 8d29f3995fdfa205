"""Adds what a stage needs to an image of vLLM, and changes none of the packages that the image has.

A plain `pip install` would also enforce the requirements of the image's own packages, which its makers have
overridden on purpose. For example, vLLM ships a newer NCCL than its PyTorch asks for, and pip would put the
older one back. So pip sees each of the image's packages as a fixed version that requires nothing more.

This runs before Omnistage is installed, so it uses only the standard library and pip's command line.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

# Only the operator and the commands that reach a cluster import these.
NOT_FOR_STAGES = {"kopf", "kubernetes"}


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Install a stage's dependencies beside the image's packages."
    )
    parser.add_argument("pyproject", type=Path)
    parser.add_argument("--extras", default="", help="a comma-separated list of the project's extras")
    options = parser.parse_args()
    requirements = _stage_requirements(options.pyproject, options.extras)

    base = _installed()
    if not _install(requirements, base):
        sys.exit(
            "pip could not add Omnistage's dependencies without changing a package of the base image. "
            "If it reports a conflict above, use a BASE with a version that fits, or fewer EXTRAS."
        )

    added = {name: package for name, package in _installed().items() if name not in base}
    base_files = _files(base.values())
    for name, package in added.items():
        if shared := _files([package]) & base_files:
            sys.exit(f"{name} overwrites {min(shared)}, a file of the base image. Use fewer EXTRAS.")


def _stage_requirements(pyproject: Path, extras: str) -> list[str]:
    project = tomllib.loads(pyproject.read_text())["project"]
    requirements = [line for line in project["dependencies"] if _name(line) not in NOT_FOR_STAGES]
    known = project["optional-dependencies"]
    for extra in extras.replace(",", " ").split():
        if extra not in known:
            sys.exit(f"Omnistage has no extra called {extra!r}. Choose from {', '.join(known)}.")
        requirements += known[extra]
    return requirements


def _name(requirement: str) -> str:
    """Return the normalised name of the package that a requirement begins with."""
    written = re.split(r"[^\w.-]", requirement)[0]
    return re.sub(r"[-_.]+", "_", written).lower()


def _installed() -> dict[str, metadata.Distribution]:
    """Return the packages by name. Of two with one name, Python imports the first."""
    packages: dict[str, metadata.Distribution] = {}
    for package in metadata.distributions():
        if package.name:
            packages.setdefault(_name(package.name), package)
    return packages


def _install(requirements: list[str], base: dict[str, metadata.Distribution]) -> bool:
    """Run pip with stubs of the base's packages ahead of the real ones, and return whether it succeeded."""
    with tempfile.TemporaryDirectory() as folder:
        for name, package in base.items():
            _write_stub(Path(folder), name, package)
        constraints = Path(folder, "constraints.txt")
        constraints.write_text("".join(_pin(name, package.version) for name, package in base.items()))
        search_path = [folder, *filter(None, [os.environ.get("PYTHONPATH")])]
        result = subprocess.run(
            [sys.executable, "-m", "pip", "install", "--constraint", constraints, *requirements],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(search_path)},
        )
    return result.returncode == 0


def _write_stub(folder: Path, name: str, package: metadata.Distribution) -> None:
    """Write the package's metadata with only the requirements of its extras, which the base may lack."""
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {package.version}"]
    lines += [f"Provides-Extra: {extra}" for extra in package.metadata.get_all("Provides-Extra", [])]
    lines += [f"Requires-Dist: {line}" for line in package.requires or [] if re.search(r"\bextra *==", line)]
    stub = folder / f"{name}-{package.version}.dist-info"
    stub.mkdir()
    (stub / "METADATA").write_text("\n".join(lines) + "\n")


def _pin(name: str, version: str) -> str:
    """Return a constraint. Ubuntu's own packages may have versions that pip can compare only as text."""
    operator = "==" if re.fullmatch(r"[0-9.]+", version) else "==="
    return f"{name}{operator}{version}\n"


def _files(packages: Iterable[metadata.Distribution]) -> set[str]:
    return {str(file.locate()) for package in packages for file in package.files or []}


if __name__ == "__main__":
    main()
