"""Fixtures that build the wheel, install it, and start a control plane."""

import shutil

import pytest

from hack import sandbox
from tests.integration.packaging import installs


@pytest.fixture(scope="package")
def repository(tmp_path_factory):
    return installs.repository(tmp_path_factory.mktemp("repository"))


@pytest.fixture(scope="package")
def wheel(repository, tmp_path_factory):
    """Built from the sdist, so that it lacks whatever the sdist does."""
    unpacked = tmp_path_factory.mktemp("unpacked")
    sdist = installs.build(repository, "sdist", tmp_path_factory.mktemp("sdist"))
    installs.call("tar", "--extract", "--strip-components=1", "--file", sdist, cwd=unpacked)
    return installs.build(unpacked, "wheel", tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="package")
def from_wheel(wheel, tmp_path_factory):
    install = installs.Install(folder := tmp_path_factory.mktemp("from-wheel"))
    install.add(wheel)
    yield install
    # It is hundreds of megabytes, and pytest keeps the folders of its last runs.
    shutil.rmtree(folder / "venv")


@pytest.fixture(scope="package")
def from_git(repository, from_wheel, tmp_path_factory):
    install = installs.Install(tmp_path_factory.mktemp("from-git"))
    install.borrow_dependencies(from_wheel)
    install.add(f"git+{repository.as_uri()}")
    return install


@pytest.fixture(params=["from_wheel", "from_git"])
def install(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="package")
def plane():
    with sandbox.control_plane() as plane:
        yield plane


@pytest.fixture
def cluster(plane):
    """One that has never seen Omnistage."""
    yield plane
    plane.kubectl("delete", "crds,nodes", "--all")
