"""Merges vLLM-Omni's metrics from every ready cell into one page, and gives each sample a `cell` label.

It edits lines and parses no value, because prometheus_client's parser would delay every open stream.
"""

import asyncio
import logging
import re
from collections.abc import Mapping

import aiohttp

from omnistage_runtime.gateway.proxy.pool import Cell, CellPool

logger = logging.getLogger(__name__)

PATH = "/metrics/cells"
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_SCRAPE_SECONDS = 5
_COMMENT = re.compile(r"# (HELP|TYPE) (\S+)")
_SAMPLE = re.compile(r"([^#\s{]+)(?:\{(.*)\})?(\s[^}]*)")
_UP = """\
# HELP omnistage_cell_up Whether the cell's metrics could be scraped.
# TYPE omnistage_cell_up gauge
omnistage_cell_up {}
"""


async def collect(pool: CellPool) -> str:
    """Scrape every ready cell, and return the merged page."""
    cells = pool.ready()
    pages = await asyncio.gather(*(_scrape(pool, cell) for cell in cells))
    return merge({cell.name: page for cell, page in zip(cells, pages, strict=True)})


def merge(pages: Mapping[str, str]) -> str:
    """Merge pages of metrics, which are keyed by cell name.

    Prometheus's format needs the samples of a metric family together, and its HELP and TYPE lines only once.
    """
    families: dict[str, tuple[dict[str, str], list[str]]] = {}
    for cell, page in pages.items():
        comments, samples = families.setdefault("", ({}, []))
        for line in page.split("\n"):
            if comment := _COMMENT.match(line):
                comments, samples = families.setdefault(comment[2], ({}, []))
                comments.setdefault(comment[1], line)
            elif sample := _SAMPLE.fullmatch(line):
                name, labels, value = sample.groups()
                cell_label = f'cell="{cell}"'
                all_labels = f"{cell_label},{labels}" if labels else cell_label
                samples.append(f"{name}{{{all_labels}}}{value}")
    lines = []
    for comments, samples in families.values():
        lines += [*comments.values(), *samples]
    return "".join(f"{line}\n" for line in lines)


async def _scrape(pool: CellPool, cell: Cell) -> str:
    try:
        async with (
            asyncio.timeout(_SCRAPE_SECONDS),
            pool.session.get(cell.url("/metrics"), allow_redirects=False, raise_for_status=True) as response,
        ):
            return _UP.format(1) + await response.text()
    except (aiohttp.ClientError, TimeoutError) as error:
        logger.warning("Cannot scrape the cell %s: %r", cell.name, error)
        return _UP.format(0)
