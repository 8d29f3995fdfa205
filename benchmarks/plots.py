"""Draws a saved table: a panel for each column of figures, a bar for each row, and whiskers for the range."""

import itertools
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from omnistage_api import Json

_COLOURS = {True: "tab:green", False: "tab:red", None: "tab:blue"}


def label(row: Json) -> str:
    """Return a row's leading text cells, which say what it measures."""
    return ", ".join(itertools.takewhile(lambda cell: isinstance(cell, str), row.values()))


def draw(title: str, rows: list[Json], file: Path) -> None:
    # The rows of a comparison differ in their units, and only their ratios can share an axis.
    columns = ["Ratio"] if "Ratio" in rows[0] else [key for key, cell in rows[0].items() if _is_figure(cell)]
    figure = Figure((5 + 3 * len(columns), 1.5 + 0.4 * len(rows)), layout="constrained")
    figure.suptitle(title, wrap=True)
    (panels,) = figure.subplots(1, len(columns), sharey=True, squeeze=False)
    for panel, column in zip(panels, columns, strict=True):
        panel.set_xlabel(column + (" (the black mark is the goal)" if "Goal" in rows[0] else ""))
        for position, row in enumerate(rows):
            if _is_figure(row[column]):
                _bar(panel, position, row, column)
        panel.margins(x=0.15)
    panels[0].set_yticks(range(len(rows)), map(label, rows))
    panels[0].invert_yaxis()
    figure.savefig(file, dpi=110)


def _is_figure(cell: object) -> bool:
    return "median" in cell if isinstance(cell, dict) else type(cell) in (int, float)


def _bar(panel: Any, position: int, row: Json, column: str) -> None:
    cell = row[column]
    median, least, most = cell.values() if isinstance(cell, dict) else [cell] * 3
    whiskers = [[median - least], [most - median]]
    colour = _COLOURS[row.get("Goal") and row["Met"]]
    bars = panel.barh(position, median, xerr=whiskers, color=colour, ecolor="gray")
    panel.bar_label(bars, fmt="%.3g", padding=3)
    if goal := row.get("Goal"):
        panel.vlines(goal["bound"], position - 0.45, position + 0.45, color="black")
