"""The command line of a package of benchmarks. Each part is a module with a title and a `measure`."""

import argparse
import importlib
import sys
import traceback
from collections.abc import Sequence

from benchmarks import isolation, tables
from omnistage_api import Json
from omnistage_runtime.process import tuning


def main(name: str, parts: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{name}")
    parser.add_argument("--only", choices=parts, action="append")
    chosen = parser.parse_args().only or parts
    isolation.enter()
    tuning.raise_fd_limit()
    results, broken = tables.load(name), []
    for each in chosen:
        results.pop(each, None)
        try:
            results[each] = _measure(f"benchmarks.{name}.{each}")
        except Exception:
            traceback.print_exc()
            broken.append(each)
        tables.save(name, results)
    if broken:
        sys.exit(f"These parts did not finish: {', '.join(broken)}")


def _measure(module: str) -> Json:
    part = importlib.import_module(module)
    title = (part.__doc__ or module).splitlines()[0]
    return {"title": title, "rows": tables.show(title, part.measure())}
