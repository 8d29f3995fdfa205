"""The manual's tables against the metrics that the code defines, and the chart's queries against both."""

import ast
import re

import pytest

from hack import paths
from tests.support.observability import chart

_KINDS = {
    "Counter": "counter",
    "Gauge": "gauge",
    "Histogram": "histogram",
    "CounterMetricFamily": "counter",
    "GaugeMetricFamily": "gauge",
}


def documented():
    page = (paths.ROOT / "docs/reference/metrics.md").read_text()
    rows = re.findall(r"^\| `(omnistage_\w+)` \| (\w+) \|([^|]*)\|", page, re.MULTILINE)
    return {name: (kind, set(re.findall(r"`(\w+)`", labels))) for name, kind, labels in rows}


def defined():
    """From the source, since no one process registers them all, and importing engines takes long."""
    for folder in ("operator", "runtime"):
        for file in (paths.ROOT / folder).rglob("*.py"):
            if "prometheus_client" in (source := file.read_text()) or "# TYPE " in source:
                found = list(_definitions(source))
                assert {each[0] for each in found} >= set(re.findall(r'"(omnistage_\w+)"', source)), file
                for name, kind, labels in found:
                    yield name + "_total" * (kind == "counter"), (kind, labels)


def _definitions(source):
    """Yield each metric's name, type and labels, from a constructor call or from a literal metrics page."""
    nodes = list(ast.walk(ast.parse(source)))
    values = {ast.unparse(node.targets[0]): node.value for node in nodes if isinstance(node, ast.Assign)}
    for call in (node for node in nodes if isinstance(node, ast.Call) and node.args):
        kind = _KINDS.get(ast.unparse(call.func).rpartition(".")[2])
        if kind and isinstance(call.args[0], ast.Constant):
            yield call.args[0].value, kind, _labels(call, values)
    for name, kind in re.findall(r"^# TYPE (\w+) (\w+)$", source, re.MULTILINE):
        yield name, kind, {"cell"}


def _labels(call, values):
    for given in [each.value for each in call.keywords if each.arg == "labels"] or call.args[2:3]:
        if isinstance(given := values.get(ast.unparse(given), given), ast.List | ast.Tuple):
            return set(ast.literal_eval(given))
    return set()


def test_the_tables_list_each_metric_with_its_type_and_labels():
    assert documented() == dict(defined())


@pytest.mark.control_plane
def test_each_query_names_only_metrics_and_labels_that_exist():
    known = documented()
    for query in [
        *(query for query, _ in chart.targets()),
        *(each["expr"] for each in chart.alerts().values()),
    ]:
        there = {"namespace", "pipeline", "revision", "pod"}
        for name, _ in chart.selectors(query):
            kind, labels = known[name.removesuffix("_bucket")]
            assert name.endswith("_bucket") == (kind == "histogram"), query
            assert (f"rate({name}" in query or f"increase({name}" in query) == (kind != "gauge"), query
            there |= labels | ({"le"} if kind == "histogram" else set())
        assert chart.labels(query) <= there, query
