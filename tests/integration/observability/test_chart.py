"""The chart's monitoring objects, as Helm renders them."""

import shutil

import pytest
import yaml

from tests.support.objects import CHART
from tests.support.observability import chart

pytestmark = pytest.mark.control_plane


def test_it_is_off_by_default_and_for_values_from_before_it(tmp_path):
    earlier = shutil.copytree(CHART, tmp_path / "chart")
    values = yaml.safe_load((earlier / "values.yaml").read_text())
    del values["monitoring"]
    (earlier / "values.yaml").write_text(yaml.safe_dump(values))
    plain = chart.render({})
    assert chart.render({}, earlier) == plain
    added = [body for body in chart.render({"monitoring": chart.ALL}, earlier) if body not in plain]
    assert sorted(body["kind"] for body in added) == [
        "ConfigMap",
        "PodMonitor",
        "PodMonitor",
        "PrometheusRule",
    ]
    assert {body["metadata"]["labels"]["release"] for body in added} == {"stack"}


def test_the_dashboard_has_every_panel_and_none_covers_another():
    rows = yaml.safe_load((CHART / "monitoring" / "dashboard.yaml").read_text())["rows"]
    panels = chart.dashboard()["panels"]
    assert [each["title"] for each in panels] == [
        each["title"] for row in rows for each in (row, *row["panels"])
    ]
    assert len({each["id"] for each in panels}) == len(panels)
    squares = [
        (x, y)
        for at in (each["gridPos"] for each in panels)
        for x in range(at["x"], at["x"] + at["w"])
        for y in range(at["y"], at["y"] + at["h"])
    ]
    assert len(set(squares)) == len(squares)
