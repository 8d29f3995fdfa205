import argparse
import importlib

from benchmarks import isolation, tables

PARTS = ("round_trip", "bulk", "first_audio", "streams", "batching")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.data")
    parser.add_argument("--only", choices=PARTS, action="append")
    chosen = parser.parse_args().only or PARTS
    isolation.enter()
    results = {}
    for name in chosen:
        part = importlib.import_module(f"{__package__}.{name}")
        results[name] = tables.show(part.__doc__, part.measure())
    tables.save("data", results)


if __name__ == "__main__":
    main()
