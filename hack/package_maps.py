"""An import-linter contract that holds each package to the map of modules in its docstring.

A map has one line for each module, such as "- `planner`: returns the actions for one pipeline". It must list
every module of the package, and a module may import only those that are listed after it.
"""

import ast
import importlib.util
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grimp
from importlinter import Contract, ContractCheck, output

_ENTRY = re.compile(r"^- `(\w+)`:", re.MULTILINE)


class PackageMaps(Contract):
    """Checks the map of every package under the root packages."""

    def check(self, graph: grimp.ImportGraph, verbose: bool, **options: Any) -> ContractCheck:
        problems: list[str] = []
        for root in self.session_options["root_packages"]:
            for package, listed in _maps(root):
                problems += _problems(graph, package, listed)
        return ContractCheck(kept=not problems, metadata={"problems": problems})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for problem in check.metadata["problems"]:
            output.print_error(problem, bold=False)


def _maps(root: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each package with the modules that its map lists. No package is imported for this."""
    spec = importlib.util.find_spec(root)
    assert spec
    assert spec.origin
    folder = Path(spec.origin).parent
    for file in sorted(folder.rglob("__init__.py")):
        package = ".".join(file.parent.relative_to(folder.parent).parts)
        docstring = ast.get_docstring(ast.parse(file.read_text())) or ""
        yield package, _ENTRY.findall(docstring)


def _problems(graph: grimp.ImportGraph, package: str, listed: list[str]) -> Iterator[str]:
    modules = {child.rpartition(".")[2] for child in graph.find_children(package)}
    for name in sorted(modules - set(listed)):
        yield f"The map of {package} does not list {name}."
    for name in sorted(set(listed) - modules):
        yield f"The map of {package} lists {name}, which does not exist."
    layers = [f"{package}.{name}" for name in listed if name in modules]
    for dependency in graph.find_illegal_dependencies_for_layers(layers):
        yield f"{dependency.importer} imports {dependency.imported}, which is listed above it in the map."
