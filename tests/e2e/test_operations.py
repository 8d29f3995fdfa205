"""Running pipelines on real nodes. Their engines are doubles, which start in a second."""

import pytest

from tests.support.e2e.fake_pipelines import connected, fake_pipeline, stream, text_of
from tests.support.kube import name, uid

pytestmark = pytest.mark.nodes


def test_a_request_crosses_gpu_npu_and_xpu_nodes_and_a_deleted_pod_finishes_it(space):
    space.apply(fake_pipeline(count=3, on=["cuda", "npu", "xpu"], sizing={0: {"delay": 0.2}}))
    space.condition("Ready", "Serving")
    pods = space.by_stage()
    nodes = {stage: pod["spec"]["nodeName"] for stage, pod in pods.items()}
    assert nodes == {"thinker": "sim-gpu", "relay": "sim-npu", "voice": "sim-xpu"}
    inside = space.kubectl("exec", name(pods["voice"]), "--", "sh", "-c", "id -u; stat -f -c %T /dev/shm")
    assert inside.split() == ["65532", "tmpfs"]

    with connected(space) as client:
        words = " ".join(map(str, range(25)))
        chunks = stream(client, words)
        space.kubectl("delete", "pod", name(pods["relay"]), "--wait=false")
        assert text_of(chunks) == words
        space.until(lambda: uid(space.by_stage().get("relay", pods["relay"])) != uid(pods["relay"]))
        space.condition("Progressing", "Complete")
        space.until(lambda: client._client.get(str(client.base_url.join("/health"))).is_success)
        assert text_of(stream(client, "again")) == "again"


def test_each_kind_of_failure_is_named_in_describe(space, subtests):
    one = {"count": 1, "on": ["cpu"]}
    no_model = fake_pipeline("model", model="absent/model", **one)
    no_model["spec"]["topology"]["stages"][0]["engine"] = "tests.doubles.engines.Fetcher"
    small = [{"name": "thinker", "resources": {"limits": {"memory": "200Mi"}}}]
    cases = [
        (
            fake_pipeline("image", count=1, on=[{"platform": "cpu", "image": "localhost/absent:1"}]),
            "ImageUnavailable",
            "localhost/absent:1",
        ),
        (no_model, "ModelUnavailable", "absent/model"),
        (
            fake_pipeline("token", hubTokenSecret={"name": "hf"}, **one),
            "SecretMissing",
            'secret "hf" not found',
        ),
        (fake_pipeline("volume", secret="certs", **one), "SecretMissing", 'secret "certs" not found'),
        (
            fake_pipeline("memory", sizing={0: {"load_megabytes": 400}}, stages=small, **one),
            "OutOfMemory",
            "limit of 200Mi",
        ),
        (
            fake_pipeline("slow", sizing={0: {"load_seconds": 600}}, startupTimeoutSeconds=10, **one),
            "StartupTimeout",
            "startupTimeoutSeconds",
        ),
    ]
    space.apply(*(manifest for manifest, _, _ in cases))
    for manifest, reason, words in cases:
        with subtests.test(name(manifest)):
            space.condition("Ready", reason, name(manifest))
            space.until(
                lambda reason=reason, words=words: any(words in each for each in space.events(reason))
            )
            assert words in " ".join(space.kubectl("describe", "omnipipeline", name(manifest)).split())

    space.kubectl("create", "secret", "generic", "hf", "--from-literal=token=unused")
    space.condition("Ready", "Serving", "token")
