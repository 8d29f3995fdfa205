"""Prints a benchmark's rows as they are measured, and saves them as JSON under build/bench."""

import dataclasses
import json
from collections.abc import Iterable

from hack import paths
from omnistage_api import Json

FOLDER = paths.BUILD / "bench"


def show(title: str, rows: Iterable[Json]) -> list[Json]:
    """Print the rows as a Markdown table, each as soon as it is measured, and return them."""
    print(f"\n{title}\n", flush=True)
    shown: list[Json] = []
    for row in rows:
        if not shown:
            _print_row(row.keys())
            _print_row(["---"] * len(row))
        _print_row(row.values())
        shown.append(row)
    return shown


def _print_row(cells: Iterable[object]) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def save(name: str, results: Json) -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    (FOLDER / f"{name}.json").write_text(json.dumps(results, indent=2, default=dataclasses.asdict))


def load(name: str) -> Json:
    file = FOLDER / f"{name}.json"
    results: Json = json.loads(file.read_text()) if file.exists() else {}
    return results
