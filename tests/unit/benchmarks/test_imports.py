"""What the benchmarks may import from the tests."""

import ast

from hack import paths


def imported_names(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_benchmarks_import_only_the_shared_support_code():
    names = {name for file in (paths.ROOT / "benchmarks").rglob("*.py") for name in imported_names(file)}
    from_tests = {name.split(".")[1] for name in names if name.startswith("tests.")}
    assert from_tests == {"support"}
