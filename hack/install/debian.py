"""Builds the two Debian root file systems that the sandbox's nodes need, under build/debian.

`base` replaces the official base images. `node` is a copy of it with the container tools added. Nodes and
image builds run inside `node`, so they do not depend on the host's packages or libraries.
"""

import shutil
import tempfile
from pathlib import Path

from hack import host, paths
from hack.install.console import print_step, run
from hack.stamps import Stamp

BASE_PACKAGES = ["ca-certificates", "libgomp1", "libnuma1", "python3", "python3-venv"]
NODE_PACKAGES = [
    "buildah",
    "conntrack",
    "containerd",
    "containernetworking-plugins",
    "iproute2",
    "iptables",
    "runc",
]

# apt uses the host's sources and keys, but none of its state or hooks.
APT_CONFIG = """\
Dir::State::Lists "{folder}/lists";
Dir::Cache "{folder}";
APT::Sandbox::User "root";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"""


def install() -> None:
    if reason := host.unsupported_reason():
        print_step(f"Leaving out Debian's packages: {reason}")
        return
    stamp = Stamp(paths.DEBIAN / "stamp", host.DEBIAN_SUITE, *BASE_PACKAGES, *NODE_PACKAGES)
    if stamp.is_current():
        return
    shutil.rmtree(paths.DEBIAN, ignore_errors=True)
    paths.DEBIAN.mkdir(parents=True)
    _make_base()
    extend_base(paths.NODE_ROOT, NODE_PACKAGES)
    stamp.write()


def _make_base() -> None:
    print_step(
        f"Installing Debian {host.DEBIAN_SUITE} into build/debian/base, with {', '.join(BASE_PACKAGES)}"
    )
    with tempfile.TemporaryDirectory(dir=paths.DEBIAN) as folder:
        tools = _unpack(Path(folder), "debootstrap", "debian-archive-keyring")
        _run_isolated(
            "env",
            f"DEBOOTSTRAP_DIR={tools}/usr/share/debootstrap",
            tools / "usr/sbin/debootstrap",
            f"--keyring={tools}/usr/share/keyrings/debian-archive-keyring.gpg",
            "--force-check-gpg",
            "--variant=minbase",
            f"--include={','.join(BASE_PACKAGES)}",
            host.DEBIAN_SUITE,
            paths.BASE_ROOT,
        )
    _run_isolated("chroot", paths.BASE_ROOT, "apt-get", "clean")


def extend_base(root: Path, packages: list[str]) -> None:
    """Copy the base file system to `root`, and install `packages` in the copy."""
    print_step(f"Installing into {root.relative_to(paths.ROOT)}: {', '.join(packages)}")
    run("cp", "--archive", paths.BASE_ROOT, root)
    apt_get = ["chroot", str(root), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "--yes"]
    _run_isolated(*apt_get, "update")
    _run_isolated(*apt_get, "install", "--no-install-recommends", *packages)
    _run_isolated(*apt_get, "clean")


def _unpack(folder: Path, *packages: str) -> Path:
    """Unpack packages of the host's distribution without installing them, and return their root."""
    (folder / "lists" / "partial").mkdir(parents=True)
    config = folder / "apt.conf"
    config.write_text(APT_CONFIG.format(folder=folder))
    run("apt-get", "-qq", "--config-file", config, "update")
    run("apt-get", "-qq", "--config-file", config, "download", *packages, cwd=folder)
    for archive in folder.glob("*.deb"):
        run("dpkg", "--extract", archive, folder / "root")
    return folder / "root"


def _run_isolated(*command: str | Path) -> None:
    """Run an installer so that its mounts and daemons end with it. Its output is shown only if it fails."""
    quietly = 'output=$("$@" 2>&1) || { echo "$output" >&2; exit 1; }'
    run("unshare", "--mount", "--pid", "--kill-child", "sh", "-c", quietly, "sh", *command)
