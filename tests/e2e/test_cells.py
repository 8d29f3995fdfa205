"""Real vLLM-Omni, with tiny random weights, in pods on different nodes whose GPUs are simulated."""

import base64
import inspect
import json
import re
from concurrent import futures

import pytest

from omnistage_api import wiring
from omnistage_api.contract import cell_member
from tests.doubles.upstream_api import sound
from tests.support.e2e import devices, ports, workloads
from tests.support.e2e.tiny_cells import connected, generate_image, tiny_cell, wait_until_serving
from tests.support.kube import name, uid
from tests.support.objects import catalogued

pytestmark = pytest.mark.nodes

FRAME_BYTES = 3840
KEY = "0123456789abcdef" * 2
# Run in a pod, this kills its processes whose name fits a pattern. The first, its init, is immune.
KILL = "cd /proc; for pid in [0-9]*; do case $(cat $pid/comm) in $0) kill -9 $pid;; esac; done; true"


@pytest.fixture(scope="module", autouse=True)
def _two_gpus_and_two_npus_on_every_node(cluster):
    with devices.on_every_node(cluster, gpus=2, npus=2):
        yield


def cells_of(space, pipeline):
    found = {}
    for pod in space.pods(pipeline):
        found.setdefault(pod["metadata"]["annotations"]["omnistage.io/replica"], []).append(pod)
    return list(found.values())


def speak(client, seed=1, **more):
    """Yields the audio chunk by chunk."""
    request = {"model": "tiny", "input": "Hello there.", "voice": "tiny", "response_format": "pcm"}
    streamed = client.audio.speech.with_streaming_response
    with streamed.create(**request, stream_format="sse", extra_body={"seed": seed, **more}) as response:
        for line in response.iter_lines():
            event = json.loads(line.removeprefix("data:")) if line.startswith("data: {") else {}
            if "error" in event:
                raise ConnectionError(event["error"]["message"])
            if audio := event.get("audio"):
                yield base64.b64decode(audio)


def in_pod(space, pod, *arguments):
    """Run tests/support/e2e/ports.py in a pod."""
    return json.loads(space.kubectl("exec", pod, "--", "python3", "-c", inspect.getsource(ports), *arguments))


def exposed(space, pipeline):
    """What a pod with no key gets from each port on which the pipeline's pods listen, by pod and port."""
    found = {}
    for pod in space.list("pods", f"omnistage.io/pipeline={pipeline}"):
        numbers = in_pod(space, name(pod), "listening")
        answers = in_pod(space, "stranger", "ask", pod["status"]["podIP"], *map(str, numbers))
        role = pod["metadata"].get("annotations", {}).get("omnistage.io/index", "gateway")
        found[role] = dict(zip(numbers, answers, strict=True))
    return found


def check_a_pod_with_no_key_gets_only_probes_and_metrics(space):
    space.kubectl("run", "stranger", "--image=localhost/omnistage:dev", "--command", "--", "sleep", "3600")
    space.kubectl("wait", "pod/stranger", "--for=condition=Ready", "--timeout=180s")
    whole, split = exposed(space, "whole"), exposed(space, "split")
    head = {
        cell_member.API_PORT: ["/health"],
        cell_member.STATUS_PORT: ["/health", "/live", "/metrics", "/load"],
    }
    assert whole["0"] == head
    assert split["1"] == {cell_member.STATUS_PORT: ["/health", "/live", "/metrics"]}
    assert split["0"][cell_member.MASTER_PORT] == "CURVE"
    unencrypted = {port: answer for port, answer in split["0"].items() if answer != "CURVE"}
    assert unencrypted == head | {cell_member.HEARTBEAT_PORT: []}
    for gateway in (whole["gateway"], split["gateway"]):
        assert gateway.keys() == {wiring.GATEWAY_PORT, wiring.GATEWAY_METRICS_PORT}
        assert {*gateway[wiring.GATEWAY_PORT]} <= {"/health", "/live", "/ready"}
        assert {*gateway[wiring.GATEWAY_METRICS_PORT]} <= {"/live", "/load", "/metrics", "/metrics/cells"}
    space.kubectl("delete", "pod/stranger", "--now")


def test_an_image_made_across_nodes_equals_that_of_one_pod_and_needs_a_key(space):
    space.kubectl("create", "secret", "generic", "keys", f"--from-literal=keys={KEY}")
    keyed = {"gateway": {"apiKeySecret": {"name": "keys", "key": "keys"}}}
    for pipeline, layout in (("split", "PerStage"), ("whole", "SinglePod")):
        space.apply(tiny_cell("ar_diffusion", pipeline, layout, **keyed))
    wait_until_serving(space, "split")
    wait_until_serving(space, "whole")
    assert len({pod["spec"]["nodeName"] for pod in space.pods("split")}) == 2
    assert len(space.pods("whole")) == 1
    with connected(space, "split") as split, connected(space, "whole") as whole:
        split.api_key = whole.api_key = KEY
        cat = generate_image(split, "a cat")
        assert cat.startswith(b"\x89PNG")
        assert cat == generate_image(whole, "a cat") != generate_image(split, "the sea at night")
    for pod in (*space.pods("split"), *space.pods("whole")):
        assert re.search("finished in .* request_id=warm-up", space.kubectl("logs", name(pod), "-c", "stage"))
    check_a_pod_with_no_key_gets_only_probes_and_metrics(space)


def test_a_rollout_whose_cell_dies_on_its_first_request_is_rolled_back(space):
    manifest = workloads.cells().manifest
    before = space.serve(manifest)
    # The double's last stage dies at its first step if this path exists.
    pod_spec = manifest["spec"]["podTemplate"]["spec"]
    pod_spec["volumes"].append({"name": "fatal", "emptyDir": {}})
    pod_spec["containers"][0]["volumeMounts"].append({"name": "fatal", "mountPath": "/tmp/fatal-1"})
    manifest["spec"]["rollout"] = {"deadlineSeconds": 45}
    space.apply(manifest)
    assert "no kernel image" in space.condition("Degraded", "RolledBack", "cells")
    space.until(lambda: {*map(uid, space.pods("cells"))} == {*map(uid, before.values())})
    with connected(space, "cells") as client:
        assert client.audio.speech.create(model="double", voice="any", input="Hi.").content == sound("Hi.")


@pytest.mark.slow
def test_speech_streams_between_nodes_and_a_dead_member_fails_only_its_own_cell(space):
    space.apply(
        tiny_cell("qwen3_tts", "split", "PerStage", replicas=2), tiny_cell("qwen3_tts", "whole", "SinglePod")
    )
    wait_until_serving(space, "whole")
    with connected(space, "whole") as client:
        expected = list(speak(client))
    space.kubectl("delete", "omnipipeline/whole")
    wait_until_serving(space, "split", cells=2)
    for cell in cells_of(space, "split"):
        assert len({pod["spec"]["nodeName"] for pod in cell}) == 2
    assert cell_member.CONNECTOR in " ".join(space.status("split")["wiring"])

    with connected(space, "split") as client:
        assert [len(chunk) // FRAME_BYTES for chunk in expected] == [1, 10, 10, 10, 9]
        assert list(speak(client)) == expected != list(speak(client, seed=2))
        # A worker's engine, which its launcher reports; then a head's API server together with its launcher.
        for index, processes, cause in ((1, "VLLM::*", "OutOfMemory"), (0, "python3", "PodFailed")):
            assert kill_one_of_two_cells(space, client, index, processes) == cause
            wait_until_serving(space, "split", cells=2)
            with futures.ThreadPoolExecutor() as threads:
                assert list(threads.map(lambda _: list(speak(client)), "ab")) == [expected] * 2


def kill_one_of_two_cells(space, client, index, processes):
    doomed, spared = cells_of(space, "split")
    victim = doomed[index]
    # The gateway gives each cell one of them.
    streams = [speak(client, max_new_tokens=501), speak(client, max_new_tokens=501)]
    firsts = [next(stream) for stream in streams]
    with futures.ThreadPoolExecutor() as threads:
        rests = [threads.submit(b"".join, stream) for stream in streams]
        space.kubectl("exec", name(victim), "--", "sh", "-c", KILL, processes)
        failed, finished = futures.as_completed(rests)
    with pytest.raises(ConnectionError, match=victim["metadata"]["annotations"]["omnistage.io/replica"]):
        failed.result()
    assert len(firsts[0] + finished.result()) == 500 * FRAME_BYTES

    space.until(lambda: {*map(uid, doomed)}.isdisjoint(map(uid, space.list("pods"))))
    failure = space.status("split")["failures"][-1]
    assert (failure["pod"], failure["node"]) == (name(victim), victim["spec"]["nodeName"])
    assert (failure["exitCode"], "pid=" in failure["log"]) == (137, True)
    assert {*map(uid, spared)} < {*map(uid, space.pods("split"))}
    return failure["reason"]


@pytest.mark.parametrize(
    ("change", "reason", "words"),
    [
        ({"model": "example/absent", "modelCache": {"offline": True}}, "ModelUnavailable", "example/absent"),
        (
            {"placement": {"accelerators": [{"platform": "cuda", "image": "localhost/omnistage:dev"}]}},
            "ImageMismatch",
            "vLLM-Omni",
        ),
    ],
)
def test_status_says_why_a_cell_cannot_start(space, change, reason, words):
    space.apply(tiny_cell("qwen3_tts", "demo", "PerStage", **change))
    assert words in space.condition("Degraded", reason)


def test_a_pod_with_several_ascend_chips_has_an_account_and_can_write_where_it_runs(space):
    script = "trap exit TERM; touch kernel_meta && id -un; sleep 600 & wait"
    stage = {"name": "stage", "command": ["sh", "-c", script]}
    manifest = catalogued("qwen3_tts", "any", podTemplate={"spec": {"containers": [stage]}})
    manifest["spec"]["stageOverrides"] = {"0": {"devices": "0,1", "tensor_parallel_size": 2}}
    manifest["spec"]["placement"] = {"accelerators": [{"platform": "npu"}]}
    space.apply(manifest)
    (pod,) = space.until(lambda: [each for each in space.pods() if each["status"]["phase"] == "Running"])
    assert space.until(lambda: space.kubectl("logs", name(pod), "--container=stage")) == "omnistage\n"
