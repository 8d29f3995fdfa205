import argparse

from benchmarks import tables
from benchmarks.placement import binding, packing, planning, rest, rig

ON_A_CLUSTER = {"packing": packing, "binding": binding, "rest": rest}


def main() -> None:
    every = ["planning", *ON_A_CLUSTER]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.placement")
    parser.add_argument("--only", choices=every, action="append")
    chosen = parser.parse_args().only or every
    results = {"planning": tables.show(planning.__doc__, planning.measure())} if "planning" in chosen else {}
    for name, part in ON_A_CLUSTER.items():
        if name in chosen:
            with rig.start() as running:
                results[name] = tables.show(part.__doc__, part.measure(running))
    tables.save("placement", results)


if __name__ == "__main__":
    main()
