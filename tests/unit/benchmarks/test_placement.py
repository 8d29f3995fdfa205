"""The placement benchmark is seldom run, and builds its rival from what the operator renders."""

from benchmarks.placement import clusters
from tests.support.objects import GPU


def test_plain_deployments_ask_for_what_the_pipeline_s_pods_do():
    pods = [body["spec"]["template"]["spec"] for body in clusters.as_deployments("demo", [2, 4])]
    mains = [pod["containers"][0] for pod in pods]
    asked = [(each["name"], int(each["resources"].get("limits", {}).get(GPU, 0))) for each in mains]
    assert sorted(asked) == [("gateway", 0), ("stage", 2), ("stage", 4)]
    assert not any(pod["affinity"] for pod in pods)
