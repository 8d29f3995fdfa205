"""The contract that holds a package to its map, under the real `lint-imports`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from hack import paths

CONFIG = """
[tool.importlinter]
root_packages = ["example"]
contract_types = ["package_maps: hack.package_maps.PackageMaps"]
contracts = [{name = "Maps", type = "package_maps"}]
"""


@pytest.mark.parametrize(
    ("listed", "problem"),
    [
        (["upper", "lower"], None),
        (["lower", "upper"], "example.upper imports example.lower, which is listed above it"),
        (["upper"], "does not list lower"),
        (["upper", "lower", "gone"], "lists gone, which does not exist"),
    ],
)
def test_a_map_must_list_every_module_above_those_that_it_imports(tmp_path, listed, problem):
    (tmp_path / "pyproject.toml").write_text(CONFIG)
    package = tmp_path / "example"
    package.mkdir()
    entries = "".join(f"- `{name}`: a module.\n" for name in listed)
    (package / "__init__.py").write_text(f'"""An example.\n\n{entries}"""\n')
    (package / "upper.py").write_text("from example import lower\n")
    (package / "lower.py").touch()
    result = subprocess.run(
        [Path(sys.executable).with_name("lint-imports"), "--no-cache"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(paths.ROOT), "COLUMNS": "200"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == (1 if problem else 0), result.stdout + result.stderr
    assert (problem or "1 kept") in result.stdout
