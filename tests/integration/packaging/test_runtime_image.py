"""What the runtime image adds to its base, with the real pip on Python 3.12, as in vLLM's images.

A base is a virtualenv with the metadata of the image's packages, and none of their code.
"""

import re
import shutil
import zipfile
from importlib import metadata
from pathlib import Path
from unittest import mock

import pytest

from hack import paths
from hack.install import pythons
from tests.integration.packaging import installs, round_trip

pytestmark = pytest.mark.processes

DOCKER = paths.ROOT / "deploy" / "docker"
PYPROJECT = paths.ROOT / "pyproject.toml"
DEFAULT_EXTRAS = re.search(r"ARG EXTRAS=(\S+)", (DOCKER / "runtime.Dockerfile").read_text())[1]
RECORDS = Path(__file__).with_name("base_images")


class BaseImage:
    """A virtualenv that stands for a base image."""

    def __init__(self, folder):
        self.folder, self.python = folder, folder / "venv" / "bin" / "python"
        installs.call(pythons.provide("3.12"), "-m", "venv", folder / "venv", cwd=folder)
        (self.site,) = folder.glob("venv/lib/python3.12/site-packages")

    def hold(self, name, version, *fields):
        info = self.site / f"{name.replace('-', '_')}-{version}.dist-info"
        info.mkdir(exist_ok=True)
        (info / "METADATA").write_text(package_metadata(name, version, *fields))
        (info / "RECORD").write_text(f"{info.name}/METADATA,,\n{info.name}/RECORD,,\n")
        return info

    def versions(self):
        found = metadata.distributions(path=[str(self.site)])
        return {package.name.lower().replace("_", "-"): package.version for package in found}

    def build(self, pyproject, extras="", status=0):
        script = DOCKER / "add_dependencies.py"
        return installs.call(
            self.python, script, pyproject, "--extras", extras, cwd=self.folder, status=status
        )

    def build_with(self, *requirements, status=0):
        """Build for a project with these dependencies, which pip looks for only among `offer`'s wheels."""
        pyproject = self.folder / "pyproject.toml"
        pyproject.write_text(
            f"[project]\ndependencies = {list(requirements)}\noptional-dependencies = {{}}\n"
        )
        with mock.patch.dict(installs.ENV, PIP_NO_INDEX="1", PIP_FIND_LINKS=str(self.folder)):
            return self.build(pyproject, status=status)

    def offer(self, name, version, *fields):
        info = f"{name}-{version}.dist-info"
        with zipfile.ZipFile(self.folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}.py", "")
            wheel.writestr(f"{info}/METADATA", package_metadata(name, version, *fields))
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "")


def package_metadata(name, version, *fields):
    return "\n".join(["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *fields, ""])


@pytest.fixture
def base(tmp_path, monkeypatch):
    monkeypatch.setitem(installs.ENV, "PIP_COMPILE", "false")
    yield BaseImage(tmp_path)
    shutil.rmtree(tmp_path / "venv")


@pytest.mark.parametrize("platform", ["cuda", "rocm", "xpu", "cpu", "npu"])
def test_each_of_vllms_images_gains_the_engines_and_keeps_every_version(base, platform):
    pins = dict(line.split("==") for line in (RECORDS / f"{platform}.txt").read_text().splitlines()[1:])
    pins.pop("pip", None)
    for name, version in pins.items():
        base.hold(name, version)
    if platform == "cuda":
        # This is PyTorch's own pin, which vLLM's Dockerfile overrides.
        base.hold("torch", pins["torch"], "Requires-Dist: nvidia-nccl-cu13==2.29.7")
        assert pins["nvidia-nccl-cu13"] != "2.29.7"
    before = base.versions()

    base.build(PYPROJECT, DEFAULT_EXTRAS)

    after = base.versions()
    assert {name: after.get(name) for name in before} == before
    assert {"av", "diffusers", "onnxruntime", "piper-tts", "snac"} <= after.keys()
    assert not {"kopf", "kubernetes"} & (after.keys() - before.keys())


def test_stages_serve_with_only_what_the_image_adds(base, wheel):
    base.build(PYPROJECT)
    installs.call(base.python, "-m", "pip", "install", "--no-deps", wheel, cwd=base.folder)

    assert not {"kopf", "kubernetes"} & base.versions().keys()
    round_trip.check(base.python.with_name("omnistage"), base.folder)


def test_a_new_package_is_the_newest_that_suits_the_base_and_gets_the_extras_that_it_needs(base):
    base.hold("held", "1.1a0+git6bbd260", "Provides-Extra: fast", 'Requires-Dist: helper; extra == "fast"')
    # Ubuntu's own packages are in another folder on the path, and some have versions that are not valid.
    (base.site / "ubuntu.pth").write_text(str(base.folder))
    shutil.move(base.hold("distro-info", "1.1build1"), base.folder)
    base.offer("held", "2.0")
    base.offer("helper", "1.0")
    base.offer("added", "1.0", "Requires-Dist: held[fast]>=1")
    base.offer("added", "2.0", "Requires-Dist: held>=2")

    base.build_with("added")

    assert base.versions().items() >= {("held", "1.1a0+git6bbd260"), ("added", "1.0"), ("helper", "1.0")}


@pytest.mark.parametrize("requirement", ["held>=2", "added"])
def test_the_build_fails_rather_than_change_a_version(base, requirement):
    base.hold("held", "1.0+vendor")
    base.offer("held", "2.0")
    base.offer("added", "1.0", "Requires-Dist: held>=2")
    before = base.versions()

    result = base.build_with(requirement, status=1)

    assert "held>=2" in result.stdout + result.stderr
    assert "without changing a package of the base image" in result.stderr
    assert base.versions() == before


def test_the_build_fails_if_a_package_with_another_name_overwrites_one(base):
    """As onnxruntime would overwrite onnxruntime-gpu."""
    (base.hold("engine-gpu", "1.0") / "RECORD").write_text("engine.py,,\n")
    (base.site / "engine.py").touch()
    base.offer("engine", "1.0")

    result = base.build_with("engine", status=1)

    assert f"engine overwrites {base.site}/engine.py" in result.stderr


def test_an_unknown_extra_gets_the_choices(base):
    assert (
        "no extra called 'pipe'. Choose from vllm, piper," in base.build(PYPROJECT, "pipe", status=1).stderr
    )
