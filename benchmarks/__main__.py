"""Runs every suite, each in its own process, and writes their tables as one file and as plots."""

import datetime
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks import tables
from hack import paths
from omnistage_api import Json

SUITES = ("serving", "data", "media", "placement")


def main() -> None:
    shutil.rmtree(tables.FOLDER, ignore_errors=True)
    run = _run_metadata()
    broken = [name for name in SUITES if subprocess.call([sys.executable, "-m", f"benchmarks.{name}"])]
    suites = {name: tables.load(name) for name in SUITES}
    tables.save("results", {"run": run | {"broken": broken}, "suites": suites})
    # matplotlib is in the same folder as Ray, which the suites' own processes must not find.
    sys.path.append(str(paths.BENCH_TOOLS))
    from benchmarks import plots

    for name, parts in suites.items():
        for part, table in parts.items():
            plots.draw(table["title"], table["rows"], tables.FOLDER / f"{name}-{part}.png")
            for row in table["rows"]:
                if row.get("Met") is False:
                    print(f"A goal is missed in {name}/{part}: {plots.label(row)}")
    print(f"\nWrote results.json and the plots in {tables.FOLDER.relative_to(paths.ROOT)}")
    if broken:
        sys.exit(f"These suites did not finish: {', '.join(broken)}")


def _run_metadata() -> Json:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    commit = subprocess.run(["git", "describe", "--always", "--dirty"], capture_output=True, text=True)
    return {
        "started": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "commit": commit.stdout.strip() or None,
        "processor": processor and processor[1],
        "cores": len(os.sched_getaffinity(0)),
        "memory GiB": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30),
    }


if __name__ == "__main__":
    main()
