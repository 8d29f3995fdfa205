"""An upgrade from the release's own chart and images, on real nodes and under streaming load."""

import contextlib

import pytest

from hack import sandbox
from hack.sandbox import images
from tests.integration.upgrade import release
from tests.support import kube
from tests.support.control_plane import releases
from tests.support.e2e import devices, traffic, workloads
from tests.support.kube import uid
from tests.support.objects import CHART

pytestmark = [pytest.mark.nodes, pytest.mark.slow]

RELEASE_IMAGE = "localhost/omnistage:release"
RELEASE_RUNTIME = {platform: f"localhost/omnistage-runtime:release-{platform}" for platform in images.RUNTIME}


@pytest.fixture
def space():
    source = images.Source(release.source(), RELEASE_IMAGE, RELEASE_RUNTIME)
    with sandbox.cluster(source) as cluster, kube.connect(cluster) as http:
        released = [f"--set=images.runtime.{platform}={image}" for platform, image in RELEASE_RUNTIME.items()]
        released.append(f"--set=images.omnistage={RELEASE_IMAGE}")
        helm(cluster, "install", release.chart(), *released, "--create-namespace")
        with devices.on_every_node(cluster, gpus=8):
            yield kube.Namespace(cluster, http, "upgraded", patience=240, security="privileged")
        logs = cluster.logs.glob("*-pods/omnistage_*/operator/*.log")
        assert [log for log in logs if "Traceback" in log.read_text()] == []


def helm(cluster, verb, chart, *flags):
    values = f"--values={cluster.helm_values}"
    cluster.helm(verb, "omnistage", chart, "--namespace=omnistage", values, *flags, "--wait")


def stage_containers(served):
    """Return each stage pod's identity, and how often its container has restarted."""
    return {uid(pod): pod["status"]["containerStatuses"][0]["restartCount"] for pod in served.pods()}


def omnistage_images(served):
    specs = [pod["spec"] for pod in (*served.pods(), *served.gateways())]
    containers = [each for spec in specs for each in (*spec.get("initContainers", []), *spec["containers"])]
    return {each["image"] for each in containers if "omnistage" in each["image"]}


def test_an_upgrade_restarts_no_stage_pod_and_a_restart_then_loses_no_request(space):
    on_cpus = {"accelerators": [{"platform": "cpu"}]}
    both = [workloads.chain().with_spec(placement=on_cpus), workloads.cells()]
    with workloads.served(space, *both) as pipelines, contextlib.ExitStack() as stack:
        before = [stage_containers(served) for served in pipelines]
        tallies = [stack.enter_context(traffic.streaming(served, 2)) for served in pipelines]

        helm(space.cluster, "upgrade", CHART)
        assert (releases.are_current(space.cluster), releases.hook_objects(space.cluster)) == (True, [])
        for served in pipelines:
            # Only today's operator writes this condition.
            space.kubectl("wait", f"omnipipeline/{served.name}", "--for=condition=UpToDate", "--timeout=3m")
            served.settle()
            assert omnistage_images(served) <= {RELEASE_IMAGE, RELEASE_RUNTIME["cpu"]}
        assert [stage_containers(served) for served in pipelines] == before

        space.cluster.helm("rollback", "omnistage", "--namespace=omnistage", "--wait")
        for served in pipelines:
            # The release's operator acts on this, and so still accepts the pipeline.
            served.edit(gateway={"replicas": 2})
            served.settle()
        space.cluster.helm("uninstall", "omnistage", "--namespace=omnistage", "--wait")
        # The nodes have this image only under the registry's name.
        registry, _, image = images.OMNISTAGE.partition("/")
        helm(space.cluster, "install", CHART, f"--set=images.registry={registry},images.omnistage={image}")
        for served in pipelines:
            served.edit(gateway={"replicas": 1})
            served.settle()
        assert [stage_containers(served) for served in pipelines] == before

        for served in pipelines:
            # The release's image runs in a pod that today's operator builds.
            served.scale(2)
            space.until(lambda served=served: len(served.pods()) > 3)
            served.settle()
            served.scale(1)
            served.settle()

        for served in pipelines:
            revision = space.status(served.name)["revision"]
            space.kubectl("annotate", f"omnipipeline/{served.name}", "omnistage.io/restart=1")
            space.until(lambda served=served, old=revision: space.status(served.name)["revision"] != old)
            space.until(lambda served=served: RELEASE_IMAGE not in omnistage_images(served))
            served.settle()
            assert omnistage_images(served) <= {images.OMNISTAGE, images.RUNTIME["cpu"]}
    for results in tallies:
        print(results.verdicts)
        assert results.verdicts.keys() == {traffic.COMPLETE}, results.errors
