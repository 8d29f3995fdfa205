"""The table of time and tokens by stage."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from rich import box
from rich.table import Column, Table

from omnistage.generate import tasks
from omnistage_api import Json

_MEANS = {"wait_seconds": "Wait (s)", "first_output_seconds": "First output (s)", "seconds": "Time (s)"}
_SUMS = {"input_tokens": "Tokens in", "output_tokens": "Tokens out"}


class Result(NamedTuple):
    seconds: float
    answer: tasks.Answer


def table(results: Sequence[Result]) -> Table:
    """Times are means over the prompts, and tokens are sums."""
    columns = (Column(title, justify="right") for title in (_MEANS | _SUMS).values())
    shown = Table(
        Column("Stage", overflow="fold"), *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False
    )
    by_stage: dict[tuple[int, str], list[Json]] = {}
    for result in results:
        for entry in result.answer.stages:
            by_stage.setdefault((entry["stage_id"], entry["stage"]), []).append(entry)
    for (_, name), entries in sorted(by_stage.items()):
        shown.add_row(name, *_cells(entries))
    shown.add_row(
        "whole request",
        *_cells([result.answer._asdict() | {"seconds": result.seconds} for result in results]),
    )
    return shown


def _cells(entries: Sequence[Json]) -> list[str]:
    known = {key: [entry[key] for entry in entries if entry.get(key) is not None] for key in _MEANS | _SUMS}
    means = [f"{statistics.fmean(known[key]):.3f}" if known[key] else "-" for key in _MEANS]
    return means + [f"{sum(known[key]):,}" if known[key] else "-" for key in _SUMS]
