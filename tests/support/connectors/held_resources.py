"""What the connectors of a process hold for requests, as its metrics tell it."""

import asyncio
import gc

import prometheus_client
from prometheus_client import parser


def held(text=None, idle=False):
    """Empty when nothing remains. `text` is another process's /metrics. Idle segments count if asked."""
    families = parser.text_string_to_metric_families(text) if text else prometheus_client.REGISTRY.collect()
    return {
        "/".join([sample.name, *sample.labels.values()]): sample.value
        for family in families
        if family.name.startswith("omnistage_connector_")
        for sample in family.samples
        if sample.value and (idle or sample.labels.get("state") != "idle")
    }


async def until_none_held(idle=False):
    """Wait until this process holds nothing. An earlier test's tracebacks may, until they are collected."""
    for attempt in range(1, 1000):
        if not held(idle=idle):
            return
        if attempt % 100 == 0:
            gc.collect()
        await asyncio.sleep(0.002)
    raise AssertionError(f"still held: {held(idle=idle)}")


def segments(memory, state):
    labels = {"memory": memory, "state": state}
    return prometheus_client.REGISTRY.get_sample_value("omnistage_connector_segments", labels) or 0
