"""Formats the report of `omnistage fleet` as text.

Each product on a node takes one line, for `grep`. The totals and the queue come last, so that they stay on
the screen however many nodes there are.
"""

from collections.abc import Iterator
from datetime import datetime

from omnistage import tables
from omnistage_api import Json

_NODE_COUNTS = ("total", "used", "reserved", "free")
_PRODUCT_COUNTS = (*_NODE_COUNTS, "fragmented", "unavailable")
_PREFIXES = {"OmniPipeline": "", "Pod": "pod ", "ResourceClaim": "claim "}
_TIME_UNITS = (("d", 24 * 3600), ("h", 3600), ("m", 60))


def render(report: Json, namespace: str | None, now: datetime) -> str:
    nodes = tables.lines(
        ["NODE", "PRODUCT", *map(str.upper, _NODE_COUNTS), "HELD BY"], list(map(_node_row, report["nodes"]))
    )
    products = tables.lines(
        ["PLATFORM", "PRODUCT", *map(str.upper, _PRODUCT_COUNTS)], list(map(_product_row, report["products"]))
    )
    queue = tables.lines(
        ["POSITION", "PIPELINE", "PRIORITY", "WAITED", "WAITING FOR", "REASON"],
        [row for entry in report["queue"] for row in _queue_rows(entry, now)],
    )
    where = f" in {namespace}" if namespace else ""
    sections = [
        nodes,
        products or ["No node has an accelerator that Omnistage recognizes."],
        queue if queue or report["notes"] else [f"No pipeline is waiting{where}."],
        report["notes"],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _node_row(node: Json) -> list[str]:
    title = node["name"] if node["state"] == "Ready" else f"{node['name']} ({node['state']})"
    parts = [", ".join(map(_holder, node["holders"]))]
    if node["reservations"]:
        parts.append(f"reserved for {', '.join(map(_holder, node['reservations']))}")
    held_by = "; ".join(filter(None, parts)) or "-"
    return [title, node["product"], *(str(node[key]) for key in _NODE_COUNTS), held_by]


def _holder(holder: Json) -> str:
    return f"{_PREFIXES[holder['kind']]}{holder['namespace']}/{holder['name']} ({holder['devices']})"


def _product_row(product: Json) -> list[str]:
    return [product["platform"], product["product"], *(str(product[key]) for key in _PRODUCT_COUNTS)]


def _queue_rows(entry: Json, now: datetime) -> Iterator[list[str]]:
    """Yield the row of a waiting pipeline, and one more for each further line of its reason."""
    waited = now - datetime.fromisoformat(entry["since"])
    columns = [
        str(entry["position"]),
        f"{entry['namespace']}/{entry['name']}",
        "?" if entry["priority"] is None else str(entry["priority"]),
        _duration(int(waited.total_seconds())),
        entry["waitingFor"],
    ]
    lines = (entry["reason"] or "").replace(entry["message"], "").strip().splitlines()
    # With no reservation, the queue's message only refers to the conditions.
    if entry["reservations"] or not lines:
        lines.insert(0, entry["message"])
    for line in lines:
        yield [*columns, line]
        columns = [""] * len(columns)


def _duration(seconds: int) -> str:
    """Return a duration in the largest unit of which it has at least two, such as "90s" or "5h"."""
    for suffix, size in _TIME_UNITS:
        if seconds >= 2 * size:
            return f"{seconds // size}{suffix}"
    return f"{max(seconds, 0)}s"
