"""Previews of several pipelines, which share the capacity."""

from omnistage_api import loader
from omnistage_operator.dry_run import preview
from tests.support.objects import pipeline
from tests.support.operator.simulated_cluster import SETTINGS, inventory_of
from tests.support.placement.scenarios import FLEET, quota


def test_each_pipeline_s_gateway_is_counted_against_the_quota():
    pipelines = [loader.parse(pipeline(f"p{n}")) for n in range(3)]
    results = preview.for_pipelines(pipelines, SETTINGS, inventory_of(*FLEET, quota({"pods": 8})))
    assert [result.placed for result in results] == [True, True, False]
