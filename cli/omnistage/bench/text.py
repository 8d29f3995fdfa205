"""Prints the report of `omnistage bench` as tables for a terminal."""

import json
from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table

from omnistage.bench.report import BenchReport, LevelReport

# The title, the scale factor and the number of decimals of each measure.
_MEASURES = {
    "first_audio_seconds": ("First audio (ms)", 1000, 0),
    "real_time_factor": ("Real-time factor", 1, 3),
    "buffer_needed_seconds": ("Buffer needed (ms)", 1000, 0),
    "first_token_seconds": ("First token (ms)", 1000, 0),
    "token_seconds": ("Each later token (ms)", 1000, 1),
    "request_seconds": ("Whole request (ms)", 1000, 0),
}
_RATES = {
    "requests_per_second": "Requests/s",
    "audio_seconds_per_second": "Audio s/s",
    "tokens_per_second": "Tokens/s",
}
_CAUSES_SHOWN = 5
_CLIENT_CPU_WARNING = 0.8


def print_report(report: BenchReport) -> None:
    # The width is large enough that no number is ever truncated.
    console = Console(markup=False, highlight=False, emoji=False, width=200)
    console.out(_heading(report))
    for table in (_throughput_table(report.levels), _latency_table(report.levels), _gap_table(report)):
        if table.row_count:
            console.line()
            console.print(table)
    if notes := list(_notes(report)):
        console.out("", *notes, sep="\n")


def stream_count(count: int) -> str:
    return "1 stream" if count == 1 else f"{count} streams"


def _heading(report: BenchReport) -> str:
    settings = [f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in report.settings.items()]
    rates = sorted({rate for level in report.levels for rate in level.sample_rates})
    prompts = "built-in prompts" if report.prompts is None else f"prompts from {report.prompts}"
    facts = [report.task, prompts, *settings, *(f"{rate} Hz" for rate in rates)]
    return f"{report.model} at {report.url}: {', '.join(facts)}"


def _table(*titles: str | Column) -> Table:
    columns = (Column(title, justify="right") if isinstance(title, str) else title for title in titles)
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)


def _number(value: float | None, scale: int = 1, decimals: int = 2) -> str:
    return "-" if value is None else f"{value * scale:,.{decimals}f}"


def _throughput_table(levels: Sequence[LevelReport]) -> Table:
    rates = [name for name in _RATES if any(getattr(level, name) is not None for level in levels)]
    table = _table("Streams", "Complete", "Rejected", "Failed", *(_RATES[name] for name in rates))
    for level in levels:
        counts = map(str, (level.streams, level.complete, level.refused, level.failed))
        table.add_row(*counts, *(_number(getattr(level, name)) for name in rates))
    return table


def _latency_table(levels: Sequence[LevelReport]) -> Table:
    table = _table(Column("Complete responses"), "Streams", "Median", "p90", "p99", "Max")
    for name, (title, scale, decimals) in _MEASURES.items():
        measured_levels = [level for level in levels if name in level.spreads]
        for index, level in enumerate(measured_levels):
            spread = level.spreads[name]
            values = spread.median, spread.p90, spread.p99, spread.max
            cells = (_number(value, scale, decimals) for value in values)
            table.add_row("" if index else title, str(level.streams), *cells)
    return table


def _gap_table(report: BenchReport) -> Table:
    title = f"Gaps with a {report.buffer_seconds * 1000:.0f} ms buffer"
    table = _table("Streams", title, "In responses", "Total (ms)", "Longest (ms)")
    for level in report.levels:
        if gaps := level.gaps:
            lengths = (_number(value, 1000, 0) for value in (gaps.seconds, gaps.longest_seconds))
            table.add_row(
                str(level.streams), str(gaps.count), f"{gaps.answers} of {level.complete}", *lengths
            )
    return table


def _notes(report: BenchReport) -> Iterator[str]:
    if any(spread.p99 is None for level in report.levels for spread in level.spreads.values()):
        yield "p90 needs 10 complete responses, and p99 needs 100; --requests sets how many are sent."
    for level in report.levels:
        prefix = f"At {stream_count(level.streams)}"
        yield from _cause_lines(prefix, "rejected", level.refusals)
        yield from _cause_lines(prefix, "failed", level.failures)
        yield from _cause_lines(prefix, "failed in the warm-up", level.warmup_failures)
        if level.client_cpu > _CLIENT_CPU_WARNING:
            yield f"{prefix}, this command used {level.client_cpu:.0%} of a core, which may be the limit."
    if report.interrupted:
        yield "Interrupted. Requests that were still open are left out, so the last rates may be low."


def _cause_lines(prefix: str, outcome: str, causes: dict[str, int]) -> Iterator[str]:
    counted = list(causes.items())
    for cause, count in counted[:_CAUSES_SHOWN]:
        yield f"{prefix}, {count} {outcome}: {cause}"
    rest = sum(count for _, count in counted[_CAUSES_SHOWN:])
    if rest:
        yield f"{prefix}, {rest} {outcome} for other causes, which -o json lists."
