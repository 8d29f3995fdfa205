"""The Prometheus metrics that native stages and the members of cells have in common."""

import shutil

import prometheus_client

from omnistage_runtime.process import dev_shm


def register_dev_shm_gauge(registry: prometheus_client.CollectorRegistry) -> None:
    """Export the bytes that /dev/shm holds."""
    gauge = prometheus_client.Gauge(
        "omnistage_shared_memory_bytes", "Bytes in use in this pod's /dev/shm.", registry=registry
    )
    gauge.set_function(lambda: shutil.disk_usage(dev_shm.FOLDER).used)
