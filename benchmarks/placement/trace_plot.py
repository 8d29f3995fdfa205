"""`python -m benchmarks.placement.trace_plot` draws the saved waits of `trace` for the performance page."""

import sys

from benchmarks import tables
from benchmarks.placement import trace
from benchmarks.placement.trace_measures import WAIT_OF_ALL, WAIT_OF_LARGEST
from hack import paths

_FILE = paths.ROOT / "docs" / "images" / "scheduling-waits.png"
_COLOURS = ("#0072b2", "#d55e00", "#bbbbbb", "#e69f00")
_BAR_WIDTH = 0.21


def main() -> None:
    sys.path.append(str(paths.BENCH_TOOLS))
    from matplotlib.figure import Figure

    saved = tables.load("placement")["trace"]["rows"]
    figure = Figure((10, 3.8), layout="constrained")
    for panel, measure in zip(figure.subplots(1, 2), (WAIT_OF_LARGEST, WAIT_OF_ALL), strict=True):
        rows = [row for row in saved if (row["Case"], row["Measure"]) == (trace.ONE_PRIORITY.name, measure)]
        for index, scheduler in enumerate((trace.OMNISTAGE, *trace.PEERS)):
            positions = [group + (index - 1.5) * _BAR_WIDTH for group in range(len(rows))]
            waits = [row[scheduler] for row in rows]
            bars = panel.bar(positions, waits, _BAR_WIDTH, label=scheduler, color=_COLOURS[index])
            panel.bar_label(bars, [f"{wait:.1f}" if wait < 10 else f"{wait:,.0f}" for wait in waits], size=8)
        panel.set_title(measure)
        panel.set_xticks(range(len(rows)), [f"{row['Load']} load" for row in rows])
        panel.spines[["top", "right"]].set_visible(False)
    figure.axes[0].legend(frameon=False)
    figure.savefig(_FILE, dpi=110)


if __name__ == "__main__":
    main()
