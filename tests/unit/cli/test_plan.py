"""`omnistage plan` and `render`: their output, their exit statuses, and the files that they are given."""

import io
import json
import subprocess
import sys

import pytest
import yaml

from omnistage.main import main
from tests.support.objects import DEPLOY, GPU, NPU, catalogued, gpus, node, pipeline, tenant
from tests.support.operator.simulated_cluster import REPLACE, serving

OBJECTS = [gpus("h100-a", "H100", 2), node("ascend", {NPU: 1}), tenant("t", "h100-a", {GPU: 1})]
CLUSTER = {"apiVersion": "v1", "kind": "List", "items": OBJECTS}


@pytest.fixture
def omnistage(tmp_path, capsys):
    def run(command, *manifests, cluster=None, options=()):
        (tmp_path / "in.yaml").write_text(yaml.safe_dump_all(manifests))
        (tmp_path / "cluster").write_bytes(json.dumps(CLUSTER).encode() if cluster is None else cluster)
        status = main([command, f"--file={tmp_path}/in.yaml", f"--cluster={tmp_path}/cluster", *options])
        return status, *capsys.readouterr()

    return run


def test_pipelines_are_placed_in_order_and_one_that_does_not_fit_gives_3(omnistage):
    shared = catalogued("qwen3_tts", "Qwen/Qwen3-TTS-12Hz-1.7B-CustomVoice") | {"metadata": {"name": "tts"}}
    status, out, _ = omnistage("plan", shared, pipeline("late", 1, on=["cuda"]), options=["-o", "json"])
    first, second = json.loads(out)["pipelines"]
    pod = {"stageIds": [0, 1], "node": "h100-a", "platform": "cuda", "resource": GPU, "devices": 1}
    assert (
        first.items() >= {"name": "tts", "placed": True, "reasons": [], "warnings": [], "pods": [pod]}.items()
    )
    assert "on h100-a" in first["decisions"][0]
    assert (status, second["placed"], second["pods"]) == (3, False, [])
    assert "h100-a has 0 free. With npu allowed it would fit on ascend." in second["reasons"][0]


def forecast(omnistage, manifest, *objects):
    cluster = json.dumps({"items": objects}).encode()
    status, out, _ = omnistage("plan", manifest, cluster=cluster, options=["-o", "json"])
    (result,) = json.loads(out)["pipelines"]
    assert status == 0
    return result["rollout"], [text for text in result["warnings"] if "whenNoRoom" in text]


@pytest.mark.parametrize(
    ("devices", "options", "effect"),
    [
        (4, {}, "Surge"),
        (2, {}, "Wait"),
        (2, {"rollout": REPLACE}, "Downtime"),
        (4, {"sizing": {0: {"num_replicas": 2}, 1: {"num_replicas": 2}}}, "InTurn"),
    ],
)
def test_a_new_pipeline_is_told_how_a_later_rollout_would_go(omnistage, devices, options, effect):
    rollout, warnings = forecast(omnistage, pipeline(**options), node("a", {GPU: devices}))
    assert (rollout["change"], rollout["effect"], warnings) == ("NewRevision", effect, [])


@pytest.fixture(scope="module")
def running():
    simulation = serving(3)
    return [*simulation.objects, *simulation.children, simulation.body]


@pytest.mark.parametrize(
    ("change", "effect"),
    [
        ({}, "None"),
        ({"sizing": {1: {"max_num_seqs": 4}}}, "Surge"),
        ({"model": "other"}, "Wait"),
        ({"model": "other", "rollout": REPLACE}, "Downtime"),
    ],
)
def test_a_running_pipeline_is_told_what_this_edit_would_do(omnistage, running, change, effect):
    rollout, warnings = forecast(omnistage, pipeline(on=["cuda"], **change), *running)
    assert (rollout["change"], rollout["effect"]) == ("This", effect)
    assert warnings == ([rollout["message"]] if "model" in change else [])


def test_a_snapshot_of_only_nodes_and_pods_gives_the_forecast_for_a_new_revision(omnistage, running):
    few = [body for body in running if body["kind"] in ("Node", "Pod")]
    rollout, warnings = forecast(omnistage, pipeline(on=["cuda"], model="other"), *few)
    assert (rollout["change"], rollout["effect"], warnings) == ("NewRevision", "Wait", [rollout["message"]])


def test_the_text_is_a_table(omnistage):
    status, out, _ = omnistage("plan", yaml.safe_load((DEPLOY / "voice.yaml").read_text()))
    assert (status, out.splitlines()[:6]) == (
        0,
        [
            "voice fits.",
            "  STAGE        NODE    PLATFORM  DEVICES",
            "  transcriber  h100-a  cuda      1",
            "  thinker      ascend  npu       1",
            "  acoustic     ascend  cpu       0",
            "  code2wav     ascend  cpu       0",
        ],
    )


def test_the_text_is_printed_in_any_locale(omnistage, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            "sys.stdout", out := io.TextIOWrapper(io.BytesIO(), encoding="ascii", write_through=True)
        )
        omnistage("plan", pipeline())
    assert "1 \N{MULTIPLICATION SIGN} cuda".encode() in out.buffer.getvalue()


def test_render_uses_the_helm_values_and_prints_no_secret(omnistage, tmp_path):
    (values := tmp_path / "values.yaml").write_text("images: {runtime: {npu: mine}}\noperator: {}\n")
    status, out, _ = omnistage("render", pipeline(), options=[f"--values={values}"])
    objects = list(yaml.safe_load_all(out))
    images = [body["spec"]["containers"][0]["image"] for body in objects if body["kind"] == "Pod"]
    assert (status, images) == (0, ["omnistage-runtime:0.1.0-cuda", "mine"])
    kinds = {"Service", "ServiceAccount", "RoleBinding", "ConfigMap", "OmniStage", "Pod", "Deployment"}
    kinds |= {"NetworkPolicy", "PodDisruptionBudget"}
    assert {body["kind"] for body in objects} == kinds


def test_the_shortest_manifest_renders_one_pod_on_upstream_s_image(omnistage):
    status, out, _ = omnistage("render", catalogued("qwen3_tts", "any"))
    (pod,) = (body["spec"] for body in yaml.safe_load_all(out) if body["kind"] == "Pod")
    images = [container["image"] for container in (*pod["initContainers"], *pod["containers"])]
    assert (status, images) == (0, ["omnistage:0.1.0", "vllm/vllm-omni:v0.30.0"])


def test_stage_overrides_change_the_plan(omnistage):
    overrides = '--stage-overrides={"0": {"tensor_parallel_size": 4}}'
    status, out, _ = omnistage("plan", pipeline(count=1, on=["cuda"]), options=[overrides])
    assert status == 3
    assert "more than any node has: the largest has 2, and a replica cannot span nodes" in out


def test_an_invalid_manifest_gives_2_with_the_path_and_the_fix(omnistage):
    status, out, error = omnistage("plan", pipeline(gateway={"replica": 2}))
    assert (status, out) == (2, "")
    assert error.endswith("in.yaml: spec.gateway.replica: unknown field; did you mean 'replicas'?\n")


SAVED = {
    "yaml": yaml.safe_dump(CLUSTER).encode(),
    "documents": yaml.safe_dump_all([*OBJECTS, None, {"kind": "Service"}]).encode(),
    "notepad": yaml.safe_dump(CLUSTER).replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell yaml": yaml.safe_dump(CLUSTER).encode("utf-16"),
    "powershell json": json.dumps(CLUSTER, indent="\t").encode("utf-16"),
    "appended json": "".join(json.dumps({"items": [body]}, indent=4) + "\n" for body in OBJECTS).encode(),
    "appended yaml": "".join(yaml.safe_dump(CLUSTER | {"items": [body]}) for body in OBJECTS).encode(),
    "listed twice": json.dumps({"items": OBJECTS * 2}).encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_snapshot_reads_the_same_however_it_was_saved(omnistage, form):
    assert omnistage("plan", pipeline(), cluster=SAVED[form]) == omnistage("plan", pipeline())


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "holds no Node"),
        (b"NAME STATUS\na Ready\n", "holds no Node"),
        (json.dumps(CLUSTER).encode()[:-9], "not valid JSON or YAML"),
        (b"\xff\x00\x01", "not valid JSON or YAML"),
        (b"- " * 200_000, "nested more than"),
        (b"kind: Node", "object 1, a Node: is malformed (it lacks 'metadata')"),
        (json.dumps(node("a", {GPU: "many"})).encode(), "'many' is not a quantity"),
        (json.dumps(node("a", taints=[{"key": "k"}])).encode(), "it lacks 'effect'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_snapshot_gives_2(omnistage, data, words):
    status, _, error = omnistage("plan", pipeline(), cluster=data)
    assert status == 2
    assert words in error


def test_help_imports_nothing_heavy():
    script = "import sys, omnistage.main; print(*{'pydantic', 'kopf', 'fastapi', 'torch'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout == b"\n"


def test_the_namespace_flag_applies_to_pipelines_that_name_none(omnistage):
    status, out, _ = omnistage("render", pipeline(count=1), options=["-n", "team"])
    assert (status, {body["metadata"]["namespace"] for body in yaml.safe_load_all(out)}) == (0, {"team"})
    elsewhere = pipeline(count=1) | {"metadata": {"name": "demo", "namespace": "other"}}
    status, _, err = omnistage("plan", elsewhere, options=["-n", "team"])
    assert (status, err) == (2, "demo names the namespace other, but --namespace is team.\n")


def test_a_preemption_is_shown_beside_the_pods(omnistage):
    high = {"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 10}
    cluster = json.dumps({"items": [*OBJECTS, high]}).encode()
    manifest = pipeline(on=["cuda"], priorityClassName="high")
    status, out, _ = omnistage("plan", manifest, cluster=cluster)
    assert (status, out.splitlines()[0]) == (0, "demo fits after preemption.")
    assert "  It would preempt the pod default/t (priority 0, 1 device) on h100-a." in out.splitlines()
    (result,) = json.loads(omnistage("plan", manifest, cluster=cluster, options=["-o", "json"])[1])[
        "pipelines"
    ]
    victim = {"namespace": "default", "name": "t", "priority": 0, "devices": 1, "pods": ["t"]}
    assert (result["preempts"], result["moves"]) == ([victim | {"scope": "Pod", "nodes": ["h100-a"]}], [])
    assert [pod["node"] for pod in result["pods"]] == ["h100-a", "h100-a"]


def test_a_pipeline_that_does_not_fit_is_said_to_wait_unless_it_asks_for_new_nodes(omnistage):
    sentence = "No move or preemption was found that would help, so it would wait in the queue."
    manifest = pipeline("big", 2, on=["cuda"])
    assert sentence in omnistage("plan", manifest)[1]
    manifest["spec"]["placement"]["whenFull"] = "Provision"
    assert sentence not in omnistage("plan", manifest)[1]


def test_the_help_names_the_kinds_that_predict_moves(capsys):
    with pytest.raises(SystemExit):
        main(["plan", "--help"])
    assert "omnistages,deployments,configmaps" in capsys.readouterr().out
