"""The pipelines of the chaos tests, each with the request that its clients send again and again."""

import contextlib
import json
import shutil
from typing import NamedTuple

import yaml

from hack import paths
from omnistage_api.v1alpha1 import pod_templates
from tests.support.e2e import traffic
from tests.support.e2e.fake_pipelines import fake_pipeline
from tests.support.e2e.tiny_cells import tiny_cell
from tests.support.kube import name
from tests.support.objects import DEPLOY
from tests.support.vllm_omni import fake_cells

# The clients come in through this node, so it is never the one that is lost.
CLIENT_NODE = "sim-gpu"
PIPER_RATE = 22_050
STORY = (
    "The lighthouse keeper climbed the stairs at dusk. He trimmed the wick, and polished the great lens. "
    "Far out, a steamer turned toward the harbour. The fog came in before midnight, thick and cold. "
    "He rang the bell every minute until dawn."
)


class Workload(NamedTuple):
    manifest: dict
    request: tuple[str, dict]

    def with_spec(self, **spec):
        return self._replace(manifest=pod_templates.merge(self.manifest, {"spec": spec}))


def chain(replicas=1, voice=None):
    """Three native stages with no model, whose answer takes three seconds."""
    sizing = {stage_id: {"num_replicas": replicas} for stage_id in range(3)}
    sizing[0]["delay"] = 0.1
    sizing[2] |= voice or {}
    chat = {
        "model": "demo",
        "messages": [{"role": "user", "content": " ".join(map(str, range(30)))}],
        "modalities": ["text", "audio"],
        "audio": {"voice": "alloy", "format": "pcm16"},
        "stream": True,
    }
    return Workload(
        fake_pipeline("native", count=3, on=["cuda"], sizing=sizing), ("/v1/chat/completions", chat)
    )


def piper(replicas=1):
    """The last two stages of deploy/voice.yaml, on real weights and with no noise."""
    manifest = yaml.safe_load((DEPLOY / "voice.yaml").read_text())
    acoustic, code2wav = manifest["spec"]["topology"]["stages"][2:]
    stages = [
        acoustic | {"stage_id": 0, "input_sources": []},
        code2wav | {"stage_id": 1, "input_sources": [0]},
    ]
    sizing = [{"stage_id": stage_id, "devices": "cpu", "num_replicas": replicas} for stage_id in range(2)]
    sizing[0]["default_sampling_params"] = {"noise_scale": 0, "noise_w_scale": 0}
    spec = {"model": acoustic["model"], "topology": {"stages": stages}, "deploy": {"stages": sizing}}
    speech = {"input": STORY, "response_format": "pcm", "sample_rate": PIPER_RATE}
    return Workload(manifest | {"metadata": {"name": "piper"}, "spec": spec}, ("/v1/audio/speech", speech))


def cells(replicas=1, max_num_seqs=8):
    """The real launcher in two pods, around a double of vLLM-Omni whose answer takes three seconds."""
    # Pods can mount only what is in the checkout.
    folder = paths.BUILD / "cell-double"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    # With the real model's size, a few replicas would request all of a node's cores.
    sizes = [{"name": stage, "weightsSize": "100M"} for stage in ("qwen3_tts", "code2wav")]
    manifest = fake_cells.in_pods(folder, "cells", max_num_seqs=max_num_seqs, replicas=replicas)
    manifest["spec"]["stages"] = sizes
    manifest["spec"]["placement"] |= {"strategy": "Spread", "accelerators": [{"platform": "cuda"}]}
    return Workload(manifest, ("/v1/audio/speech", {"model": "double", "input": STORY[:60]}))


def qwen3_tts(layout):
    """Real vLLM-Omni, on a tiny Qwen3-TTS with random weights."""
    speech = {"model": "tiny", "input": "Hello there.", "voice": "tiny", "response_format": "pcm", "seed": 1}
    manifest = tiny_cell("qwen3_tts", "qwen3-tts", layout)
    return Workload(manifest, ("/v1/audio/speech", speech | {"stream_format": "audio"}))


class ServedWorkload:
    def __init__(self, space, workload, url):
        self.space, self.name, self.request, self.url = space, name(workload.manifest), workload.request, url
        self.settle()
        self.expected = self.ask()
        assert self.expected.pcm, self.expected.error
        assert not self.expected.error

    def ask(self):
        with traffic.connect(self.url) as http:
            return traffic.ask(http, *self.request)

    def edit(self, **spec):
        patch = json.dumps({"spec": spec})
        self.space.kubectl("patch", "omnipipeline", self.name, "--type=merge", "--patch", patch)

    def pods(self, stage=None):
        found = self.space.pods(self.name)
        return [pod for pod in found if stage in (None, pod["metadata"]["annotations"]["omnistage.io/stage"])]

    def gateways(self):
        selector = f"omnistage.io/pipeline={self.name},app.kubernetes.io/component=gateway"
        return self.space.list("pods", selector)

    def counts(self):
        """The replicas that each OmniStage wants."""
        stages = self.space.list("omnistages", f"omnistage.io/pipeline={self.name}")
        return {name(each).removeprefix(f"{self.name}-"): each["spec"]["replicas"] for each in stages}

    def scale(self, replicas):
        for stage in self.counts():
            self.space.kubectl("scale", f"omnistage/{self.name}-{stage}", f"--replicas={replicas}")

    def get_from_pod(self, pod, path, port=9100):
        """What the pod answers, through the API server."""
        proxy = f"/api/v1/namespaces/{self.space.name}/pods/{name(pod)}:{port}/proxy"
        return self.space.http.get(proxy + path).raise_for_status()

    def settle(self, allowing=()):
        """Wait until every replica that is wanted serves, and no other pod is left but on the given nodes."""

        def is_still():
            stages = self.space.list("omnistages", f"omnistage.io/pipeline={self.name}")
            pods = self.space.list("pods", f"omnistage.io/pipeline={self.name}")
            return all(
                each.get("status", {}).get("readyReplicas") == each["spec"]["replicas"] for each in stages
            ) and all(is_ready(pod) or pod["spec"].get("nodeName") in allowing for pod in pods)

        self.space.condition("Progressing", "Complete", self.name)
        self.space.until(is_still)
        self.space.condition("Ready", "Serving", self.name)
        with traffic.connect(self.url) as http:
            self.space.until(lambda: http.get("/health").is_success)


def is_ready(pod):
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", ())}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


@contextlib.contextmanager
def served(space, *workloads):
    space.apply(*(workload.manifest for workload in workloads))
    with contextlib.ExitStack() as stack:
        urls = []
        for workload in workloads:
            space.condition("Placed", "Placed", name(workload.manifest))
            urls.append(stack.enter_context(space.cluster.forward(space.name, name(workload.manifest), 8000)))
        yield [ServedWorkload(space, workload, url) for workload, url in zip(workloads, urls, strict=True)]


ON_CPUS = {"placement": {"accelerators": [{"platform": "cpu"}]}}


def cpu_chain(**spec):
    workload = chain()
    return workload._replace(
        manifest=workload.manifest | {"spec": workload.manifest["spec"] | ON_CPUS | spec}
    )
