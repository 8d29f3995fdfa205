"""What the source imports, against what pyproject.toml declares, and what `--help` loads."""

import ast
import re
import subprocess
import sys
import tomllib
from importlib import metadata

import pytest

from hack import paths

PROJECT = tomllib.loads((paths.ROOT / "pyproject.toml").read_text())["project"]
# Modules of the runtime that a base install never imports, and the extra that each may count on.
EXTRAS = {
    "engines/diffusion/": "diffusers",
    "engines/piper/": "piper",
    "engines/snac/": "snac",
    "engines/torch_devices.py": "snac",
    "hub.py": "snac",
}
# These run beside vLLM, vLLM-Omni or a connector's library, and use what that brings.
USE_HOST_PACKAGES = (
    "engines/vllm/",
    "engines/kv/",
    "vllm_omni/plugin/",
    "vllm_omni/zeromq.py",
    "connectors/mooncake.py",
    "connectors/nixl.py",
)

HELP = """
import sys
before = set(sys.modules)
from omnistage.main import main
try:
    main(sys.argv[1:])
finally:
    print(*set(sys.modules) - before, file=sys.stderr)
"""


def names(requirements):
    return {re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-") for requirement in requirements}


def imported(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module


def foreign(modules):
    tops = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names
    return {top for top in tops if not top.startswith("omnistage")}


@pytest.mark.processes
def test_every_import_is_declared_and_not_merely_brought_by_another_package():
    providers, undeclared = metadata.packages_distributions(), []
    for folder in ("cli", "crds", "operator", "runtime"):
        for file in (paths.ROOT / folder).rglob("*.py"):
            name = str(file.relative_to(paths.ROOT)).removeprefix("runtime/omnistage_runtime/")
            if name.startswith(USE_HOST_PACKAGES):
                continue
            extras = [PROJECT["optional-dependencies"][EXTRAS[key]] for key in EXTRAS if name.startswith(key)]
            declared = names(sum(extras, PROJECT["dependencies"]))
            undeclared += [
                (name, top) for top in foreign(imported(file)) if not names(providers.get(top, ())) & declared
            ]
    assert undeclared == []


@pytest.mark.parametrize("arguments", ["--help", "run --help", "--version"])
def test_help_loads_only_the_standard_library_and_no_command(arguments):
    result = subprocess.run([sys.executable, "-c", HELP, *arguments.split()], capture_output=True, text=True)
    loaded = set(result.stderr.split())
    assert (result.returncode, "omnistage.main" in loaded) == (0, True), result.stderr
    assert foreign(loaded) == set()
    assert not loaded & {"asyncio", "omnistage_api", "omnistage_operator"}
