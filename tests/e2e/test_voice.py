"""deploy/voice.yaml, unchanged and on real weights, by the README's commands."""

import re
import shutil

import openai
import pytest

from hack import sandbox
from hack.demo import conversation
from hack.sandbox import images
from tests.support import readme
from tests.support.objects import GPU, NPU
from tests.support.runtime.payloads import word_overlap

pytestmark = pytest.mark.nodes


def hear(client, sound, **options):
    return client.audio.transcriptions.create(model="voice", file=("a.wav", sound), **options).text


def test_a_spoken_question_gets_a_spoken_answer(space, tmp_path):
    kubeconfig = shutil.copy(space.cluster.kubeconfig, tmp_path / "kubeconfig")
    sandbox.Cluster(kubeconfig).kubectl("config", "set-context", "--current", f"--namespace={space.name}")
    shell = {
        "folder": readme.checkout(tmp_path),
        "KUBECONFIG": kubeconfig,
        "KUBECACHEDIR": tmp_path / "cache",
    }
    readme.run("kubectl apply", **shell)
    readme.run("kubectl wait", **shell)
    space.condition("Ready", "Serving", "voice")

    placed = {
        stage: (pod["spec"]["nodeName"], container["image"], container["resources"].get("limits"))
        for stage, pod in space.by_stage("voice").items()
        for container in pod["spec"]["containers"]
    }
    assert placed == {
        "transcriber": ("sim-gpu", images.RUNTIME["cuda"], {GPU: "1"}),
        "thinker": ("sim-npu", images.RUNTIME["npu"], {NPU: "1"}),
        "acoustic": ("sim-npu", images.RUNTIME["cpu"], None),
        "code2wav": ("sim-npu", images.RUNTIME["cpu"], None),
    }

    with space.cluster.forward(space.name, "voice", 8000) as url, conversation.connect(f"{url}/v1") as client:
        with readme.running("kubectl port-forward", **shell) as forwarding:
            readme.wait_for_line(forwarding, "Forwarding from 127.0.0.1:8000")
            readme.run("curl", **shell)
        assert re.search("speaking|speech|voice", hear(client, (tmp_path / "hello.mp3").read_bytes()).lower())
        # Piper's speech is random, and whisper-tiny mishears about one take in twenty.
        takes = (conversation.speak(client, conversation.QUESTION) for _ in range(5))
        question = next(take for take in takes if "moon" in hear(client, take))
        answer = conversation.ask(client, question)
        heard = hear(client, answer.wav, language="en")
        with pytest.raises(openai.NotFoundError, match="use 'voice'"):
            client.audio.speech.create(model="another", voice="alloy", input="Hello.")
    assert re.search("moon|lunar", answer.text, re.IGNORECASE), answer.text
    assert word_overlap(answer.text, heard) > 0.5, (answer.text, heard)
    assert answer.first_audio < answer.last_text

    restarts = [
        each["restartCount"] for pod in space.list("pods") for each in pod["status"]["containerStatuses"]
    ]
    assert restarts == [0] * 5
    space.kubectl("delete", "omnipipeline/voice")
    space.until(lambda: not space.everything())
