"""Reads a page in Prometheus's text format."""

from prometheus_client.parser import text_string_to_metric_families


def metric(page, name, **labels):
    """The sum of the samples on a metrics page that have this name and these labels."""
    return sum(
        sample.value
        for family in text_string_to_metric_families(page)
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )
