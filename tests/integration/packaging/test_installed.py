"""The commands, for a user who has the package and nothing else."""

import json
import re
import shutil

import httpx
import pytest

from hack import paths
from omnistage_api import catalogue, crd
from tests.support import kube
from tests.support.control_plane import installation
from tests.support.objects import DEPLOY, GPU, NPU, node, pipeline

pytestmark = pytest.mark.processes

NODES = [node("ascend", {NPU: 1}), node("nvidia", {GPU: 1})]

FIND_ENGINES = """
import json, sys
from omnistage_api import wiring
from omnistage_runtime.engines import registry
from omnistage_runtime.errors import StartError
for engine, takes in json.loads(sys.argv[1]):
    stage = wiring.GraphStage(
        stage_id=0, model_stage="a", execution_type="llm_generation", model="a/b", model_revision="main",
        engine=engine, input_type=takes,
    )
    try:
        registry.find(stage)
    except StartError as error:
        print(error)
"""


def test_it_has_the_examples_the_crds_and_the_catalogue(install):
    listed = [line.split()[0] for line in install.omnistage("examples").stdout.splitlines()]
    assert listed == sorted(file.stem for file in DEPLOY.glob("*.yaml"))
    assert install.omnistage("examples", "voice").stdout == (DEPLOY / "voice.yaml").read_text()
    assert install.omnistage("crds").stdout.split("---\n") == list(crd.files().values())
    files = install.omnistage("catalog", "--files").stdout
    assert all(name in files for name in catalogue.current().files)


def test_plan_places_an_example_from_the_catalogue_on_a_snapshot(install):
    (install.cwd / "cluster.json").write_text(
        json.dumps({"apiVersion": "v1", "kind": "List", "items": NODES})
    )
    manifest = install.omnistage("examples", "qwen3-tts").stdout

    result = install.omnistage("plan", "-f", "-", "--cluster=cluster.json", "-o", "json", input=manifest)

    (plan,) = json.loads(result.stdout)["pipelines"]
    assert [(pod["node"], pod["platform"], pod["stageIds"]) for pod in plan["pods"]] == [
        ("nvidia", "cuda", [0, 1])
    ]


def test_run_serves_chat_speech_and_the_playground(install):
    # As though the user had installed a package of their own engines.
    (install.site / "own_engines.py").unlink(missing_ok=True)
    shutil.copy(paths.ROOT / "tests/doubles/engines.py", install.site / "own_engines.py")
    (install.cwd / "own.json").write_text(
        json.dumps(pipeline()).replace("tests.doubles.engines", "own_engines")
    )

    with install.running("run", "-f", "own.json", "--port=0") as until:
        url = until(lambda output: re.search(r"Serving the model .* at (\S+)/v1\n", output))[1]
        with httpx.Client(base_url=url, trust_env=False, timeout=60) as http:
            question = {"model": "doubles", "messages": [{"role": "user", "content": "Hello there."}]}
            chat = http.post("/v1/chat/completions", json=question).raise_for_status()
            speech = http.post(
                "/v1/audio/speech", json={"model": "doubles", "voice": "alloy", "input": "Hi."}
            )
            page = http.get("/").raise_for_status()

    assert chat.json()["choices"][0]["message"]["content"] == "Hello there."
    assert (speech.status_code, speech.headers["content-type"]) == (200, "audio/mpeg")
    assert len(speech.content) > 500
    assert "page.js" in page.text


@pytest.mark.control_plane
def test_the_operator_places_an_example(install, cluster):
    cluster.kubectl("apply", "--server-side", "-f", "-", input=install.omnistage("crds").stdout)
    cluster.kubectl("wait", "--for=condition=Established", "crds", "--all")
    with (
        kube.connect(cluster) as http,
        install.running("operator", KUBECONFIG=str(cluster.kubeconfig)) as until,
    ):
        for body in NODES:
            installation.add_node(http, body)
        space = kube.Namespace(cluster, http, install.cwd.parent.name, patience=90)
        space.kubectl("apply", "-f", "-", input=install.omnistage("examples", "chat").stdout)

        (pod,) = until(lambda _: [pod for pod in space.pods("chat") if "nodeName" in pod["spec"]])
        account = f"--as=system:serviceaccount:{space.name}:chat-gateway"
        until(lambda _: space.list("rolebindings"))
        assert space.kubectl("auth", "can-i", "watch", "endpointslices", account).strip() == "yes"

    assert (pod["spec"]["nodeName"], pod["spec"]["containers"][0]["resources"]["limits"][GPU]) == (
        "nvidia",
        "1",
    )
    space.kubectl("delete", "omnipipelines", "--all")
    space.kubectl("delete", "pods", "--all", "--force")


def test_run_says_which_extra_a_stage_lacks(from_wheel):
    manifest = from_wheel.omnistage("examples", "chat").stdout
    result = from_wheel.omnistage("run", "-f", "-", "--port=0", "--logs=logs", input=manifest, status=1)
    assert "omnistage[vllm]" in result.stderr
    assert "Traceback" not in result.stderr


def test_each_built_in_engine_names_an_extra_that_exists(from_wheel):
    extras = {
        ("vllm", "messages"): "vllm",
        ("diffusers", "prompt"): "diffusers",
        ("snac_code2wav", "codes"): "snac",
        ("piper_acoustic", "text"): "piper",
        ("piper_code2wav", "codes"): "piper",
    }
    said = from_wheel.python(FIND_ENGINES, json.dumps(list(extras)))
    assert re.findall(r"omnistage\[(\w+)\]", said) == list(extras.values())
    (metadata,) = from_wheel.site.glob("omnistage-*.dist-info/METADATA")
    assert set(re.findall(r"Provides-Extra: (\w+)", metadata.read_text())) == set(extras.values())
