"""The command line of one suite. Each of its parts is a module with a title and a `measure` function."""

import argparse
import importlib
import sys
import traceback
from collections.abc import Sequence

from benchmarks import isolation, tables
from omnistage_api import Json
from omnistage_runtime.process import tuning


def main(name: str, parts: Sequence[str]) -> None:
    """Run the chosen parts of the suite `name`, and save their tables. One that fails stops no other."""
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{name}")
    parser.add_argument("--only", choices=parts, action="append", help="run this part; may be repeated")
    chosen = parser.parse_args().only or parts
    isolation.enter()
    tuning.raise_fd_limit()
    results = tables.load(name)
    broken = []
    for part in chosen:
        results.pop(part, None)
        try:
            results[part] = _measure(f"benchmarks.{name}.{part}")
        except Exception:
            traceback.print_exc()
            broken.append(part)
        tables.save(name, results)
    if broken:
        sys.exit(f"These parts did not finish: {', '.join(broken)}")


def _measure(module_name: str) -> Json:
    module = importlib.import_module(module_name)
    title = (module.__doc__ or module_name).splitlines()[0]
    return {"title": title, "rows": tables.show(title, module.measure())}
