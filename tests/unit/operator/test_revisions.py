"""The hashes that decide when stage pods are replaced."""

from omnistage_operator import names
from omnistage_operator.settings import Settings
from tests.support.objects import pipeline
from tests.support.operator.rendered_pods import LARGE_NODE
from tests.support.operator.simulated_cluster import plan


def test_hashes_do_not_change_between_releases():
    """If this fails, an upgrade would restart every user's stages."""
    values = {"images": {"omnistage": "o", "runtime": dict.fromkeys(Settings().images.runtime, "r")}}
    result = plan(pipeline(count=1, sizing={0: {"max_num_seqs": 2}}), LARGE_NODE, values=values)
    (config_map,) = (body for body in result.objects if body["kind"] == "ConfigMap")
    assert (config_map["metadata"]["annotations"][names.FINGERPRINT], result.pods[0].sizing) == (
        "904d49f6",
        "476bb747",
    )
