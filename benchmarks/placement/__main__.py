import argparse
import json
from collections.abc import Iterable

from benchmarks.placement import binding, packing, planning, rest, rig
from hack import paths
from omnistage_api import Json

ON_A_CLUSTER = {"packing": packing, "binding": binding, "rest": rest}


def main() -> None:
    every = ["planning", *ON_A_CLUSTER]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.placement")
    parser.add_argument("--only", choices=every, action="append")
    chosen = parser.parse_args().only or every
    results = {"planning": _show(planning.__doc__, planning.measure())} if "planning" in chosen else {}
    for name, part in ON_A_CLUSTER.items():
        if name in chosen:
            with rig.start() as running:
                results[name] = _show(part.__doc__, part.measure(running))
    output = paths.BUILD / "bench" / "placement.json"
    output.parent.mkdir(exist_ok=True)
    output.write_text(json.dumps(results, indent=2))
    print(f"\nWrote {output.relative_to(paths.ROOT)}")


def _show(title: str | None, rows: Iterable[Json]) -> list[Json]:
    print(f"\n{title}\n", flush=True)
    shown: list[Json] = []
    for row in rows:
        head = [] if shown else [list(row), ["---"] * len(row)]
        for cells in (*head, map(str, row.values())):
            print(f"| {' | '.join(cells)} |", flush=True)
        shown.append(row)
    return shown


if __name__ == "__main__":
    main()
