"""Every kind of pod on real nodes, with a user id that no image knows, as OpenShift assigns one.

The sandbox has no SecurityContextConstraints. Its namespace gets OpenShift's annotation, and the chart's
pods get by a value the ids that admission would give them.
"""

import json

import pytest

from hack.sandbox import images
from omnistage_api.v1alpha1 import pod_templates
from tests.support.admission import limit_range
from tests.support.e2e import devices, tiny_cells
from tests.support.e2e.fake_pipelines import connected, fake_pipeline, stream, text_of
from tests.support.e2e.tiny_cells import generate_image
from tests.support.kube import name
from tests.support.objects import CHART

pytestmark = [pytest.mark.nodes, pytest.mark.slow]

USER = 1000680000
CRD = "crd/omnistages.omnistage.io"


def with_kernel(manifest):
    """With a model cache that is the pod's own, and a file where Triton would leave one."""
    command = ["sh", "-c", "mkdir -p /tmp/.triton/cache && touch /tmp/.triton/cache/kernel"]
    mounts = [{"name": "tmp", "mountPath": "/tmp"}]
    compiler = {"name": "compiler", "image": images.OMNISTAGE, "command": command, "volumeMounts": mounts}
    template = {"spec": {"initContainers": [compiler], "volumes": [{"name": "models", "emptyDir": {}}]}}
    return pod_templates.merge(
        manifest, {"spec": {"modelCache": {"claimName": "any"}, "podTemplate": template}}
    )


@pytest.fixture
def reinstalled(cluster):
    """The operator, and the Job that restores a changed CRD, with that user."""
    release = "upgrade", "omnistage", CHART, "-n", "omnistage", "--values", cluster.helm_values, "--wait"
    context = json.dumps({"runAsUser": USER, "fsGroup": USER})
    cluster.kubectl("patch", CRD, "--type=merge", "-p", '{"spec": {"names": {"shortNames": ["changed"]}}}')
    cluster.helm(*release, f"--set-json=operator.securityContext={context}")
    yield
    cluster.helm(*release)


@pytest.mark.usefixtures("reinstalled")
def test_the_chart_and_both_runtimes_serve_with_an_assigned_user_under_a_limit_range(cluster, space):
    assert "changed" not in cluster.kubectl("get", CRD, "-ojsonpath={.spec.names.shortNames}").stdout
    operator = cluster.kubectl("exec", "-n", "omnistage", "deploy/omnistage-operator", "--", "id", "-u")
    assert int(operator.stdout) == USER

    space.kubectl("annotate", "namespace", space.name, f"openshift.io/sa.scc.uid-range={USER}/10000")
    small = {"default": {"cpu": "100m", "memory": "64Mi", "ephemeral-storage": "1Mi"}}
    space.apply(limit_range(**small))
    with devices.on_every_node(cluster, gpus=2, npus=2):
        sizing = {0: {"devices": "0,1", "tensor_parallel_size": 2}, 1: {"devices": "cpu"}}
        space.apply(with_kernel(tiny_cells.tiny_cell("ar_diffusion", "cell", "SinglePod")))
        stages = space.serve(with_kernel(fake_pipeline(on=["npu"], sizing=sizing)))
        assert space.kubectl("exec", name(stages["thinker"]), "--", "id", "-un") == "omnistage\n"
        with connected(space) as client:
            assert text_of(stream(client, "hello there")) == "hello there"
        tiny_cells.wait_until_serving(space, "cell")
        with tiny_cells.connected(space, "cell") as client:
            assert generate_image(client, "a cat").startswith(b"\x89PNG")
        for pod in (stages["voice"], *space.pods("cell")):
            space.until(lambda pod=pod: "Saved the compile cache" in space.kubectl("logs", name(pod)))
        pods = space.list("pods")
        assert {int(space.kubectl("exec", name(pod), "--", "id", "-u")) for pod in pods} == {USER}
        assert {pod["status"]["qosClass"] for pod in pods} == {"Burstable"}
        assert all("ephemeral-storage" in str(pod["spec"]["containers"]) for pod in space.pods())
