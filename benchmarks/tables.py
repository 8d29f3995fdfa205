"""How every benchmark reports: rows on the screen as they are measured, and a JSON file at the end."""

import json
from collections.abc import Iterable, Mapping

from hack import paths
from omnistage_api import Json


def show(title: str | None, rows: Iterable[Json]) -> list[Json]:
    print(f"\n{title}\n", flush=True)
    shown: list[Json] = []
    for row in rows:
        head = [] if shown else [list(row), ["---"] * len(row)]
        for cells in (*head, map(str, row.values())):
            print(f"| {' | '.join(cells)} |", flush=True)
        shown.append(row)
    return shown


def save(name: str, results: Mapping[str, list[Json]]) -> None:
    output = paths.BUILD / "bench" / f"{name}.json"
    output.parent.mkdir(exist_ok=True)
    output.write_text(json.dumps(results, indent=2))
    print(f"\nWrote {output.relative_to(paths.ROOT)}")
