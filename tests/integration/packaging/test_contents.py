"""What an install holds."""

import json
import shutil
import tomllib

import pytest

from hack import paths
from tests.integration.packaging import installs

pytestmark = pytest.mark.processes

PROJECT = tomllib.loads((paths.ROOT / "pyproject.toml").read_text())["project"]
METADATA = f"omnistage-{PROJECT['version']}.dist-info"


def test_the_wheel_has_every_file_of_the_packages_the_examples_and_the_licence(repository, wheel):
    wanted = {f"{METADATA}/licenses/LICENSE": repository / "LICENSE"}
    wanted |= {f"omnistage/deploy/{file.name}": file for file in repository.glob("deploy/*.yaml")}
    for source in (repository / name for name in ("cli", "crds", "operator", "runtime")):
        wanted |= {str(file.relative_to(source)): file for file in source.glob("*/**/*") if file.is_file()}
    held = installs.contents(wheel)

    generated = {f"{METADATA}/{name}" for name in ("METADATA", "RECORD", "WHEEL", "entry_points.txt")}
    assert held.keys() - generated == wanted.keys()
    assert [name for name, file in wanted.items() if held[name] != file.read_bytes()] == []


def test_the_images_context_is_enough_for_the_same_wheel(repository, wheel, tmp_path):
    context = shutil.copytree(repository, tmp_path / "context", ignore=outside_the_context(repository))
    assert installs.contents(installs.build(context, "wheel", tmp_path / "out")) == installs.contents(wheel)


def outside_the_context(repository):
    kept = {line[1:] for line in (repository / ".dockerignore").read_text().splitlines() if line[:1] == "!"}
    return lambda folder, names: set(names) - kept if folder == str(repository) else ()


def test_both_installs_give_the_same_files(from_wheel, from_git):
    assert "omnistage/main.py" in from_git.files()
    assert from_wheel.files() == from_git.files()
    assert json.loads((from_git.site / METADATA / "direct_url.json").read_text())["vcs_info"]["vcs"] == "git"


def test_the_base_install_has_no_torch_and_no_engine(install):
    names = {folder.name.partition("-")[0].lower() for folder in install.site.glob("*.dist-info")}
    assert {"omnistage", "kopf"} <= names
    assert not names & {"torch", "vllm", "transformers", "diffusers", "onnxruntime", "piper_tts", "snac"}


def test_both_commands_know_the_version(install):
    for command in PROJECT["scripts"]:
        said = installs.call(install.bin / command, "--version", cwd=install.cwd).stdout
        assert said == f"omnistage {PROJECT['version']}\n"
