"""The placement benchmark is seldom run, and builds its peer from what the operator renders."""

from benchmarks.placement import workloads
from tests.support.objects import GPU


def test_plain_deployments_ask_for_what_the_pipeline_s_pods_do():
    pods = [body["spec"]["template"]["spec"] for body in workloads.as_deployments("demo", [2, 4])]
    mains = [pod["containers"][0] for pod in pods]
    asked = [(main["name"], int(main["resources"].get("limits", {}).get(GPU, 0))) for main in mains]
    assert sorted(asked) == [("gateway", 0), ("stage", 2), ("stage", 4)]
    assert not any(pod["affinity"] for pod in pods)
