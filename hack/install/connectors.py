"""Installs NIXL and Mooncake into a folder that only the slow tests and the benchmarks import from."""

import shutil

from hack import paths
from hack.install import conda
from hack.install.console import print_step, run
from hack.stamps import Stamp

PINS = paths.REQUIREMENTS / "connectors.txt"
# Mooncake loads these even for TCP, and its wheel does not include them.
RDMA_CORE = "rdma-core==65.0"
LIBRARIES = ["libibverbs.so.1", "libnl-3.so.200", "libnl-route-3.so.200"]


def install() -> None:
    stamp = Stamp(paths.CONNECTORS / "packages.stamp", PINS, RDMA_CORE)
    if stamp.is_current():
        return
    print_step("Installing NIXL and Mooncake into build/connectors")
    shutil.rmtree(paths.CONNECTORS, ignore_errors=True)
    pip = (paths.PYTHON, "-m", "pip", "install", "--quiet", "--no-deps")
    run(*pip, "--target", paths.CONNECTORS, "--requirement", PINS)
    prefix = paths.CONNECTORS / "rdma-core"
    conda.fetch(prefix, [RDMA_CORE])
    (mooncake_libraries,) = paths.CONNECTORS.glob("mooncake*.libs")
    for name in LIBRARIES:
        shutil.copy(prefix / "lib" / name, mooncake_libraries)
    shutil.rmtree(prefix)
    stamp.write()
