"""The table of time and tokens by stage, which is printed at the end of a batch."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from rich import box
from rich.table import Column, Table

from omnistage.generate import tasks
from omnistage_api import Json

# The title of each column, by its key in the gateway's `stage_metrics`.
_MEANS = {"wait_seconds": "Wait (s)", "first_output_seconds": "First output (s)", "seconds": "Time (s)"}
_SUMS = {"input_tokens": "Tokens in", "output_tokens": "Tokens out"}


class CompletedJob(NamedTuple):
    """The result of a job that succeeded, and the time that it took."""

    seconds: float
    result: tasks.TaskResult


def table(jobs: Sequence[CompletedJob]) -> Table:
    """Return a row for each stage and one for the whole request. Times are means, and tokens are sums."""
    by_stage: dict[tuple[int, str], list[Json]] = defaultdict(list)
    for job in jobs:
        for entry in job.result.stage_metrics:
            by_stage[entry["stage_id"], entry["stage"]].append(entry)
    whole_requests = [job.result._asdict() | {"seconds": job.seconds} for job in jobs]

    columns = [Column("Stage", overflow="fold")]
    columns += [Column(title, justify="right") for title in (_MEANS | _SUMS).values()]
    result = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for (_, name), entries in sorted(by_stage.items()):
        result.add_row(name, *_row(entries))
    result.add_row("whole request", *_row(whole_requests))
    return result


def _row(entries: Sequence[Json]) -> list[str]:
    row = []
    for key in _MEANS | _SUMS:
        values = [entry[key] for entry in entries if entry.get(key) is not None]
        if not values:
            row.append("-")
        elif key in _MEANS:
            row.append(f"{statistics.fmean(values):.3f}")
        else:
            row.append(f"{sum(values):,}")
    return row
