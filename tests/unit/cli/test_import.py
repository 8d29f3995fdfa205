"""`omnistage import`, `catalog` and `--stage-overrides`, on files as users hold them."""

import io
import json
import re

import pytest
import yaml

from omnistage.main import main
from omnistage_api import catalogue, loader, yaml_io
from omnistage_api.resolved import resolve
from omnistage_operator import names
from tests.support.api import mutations
from tests.support.api.manifests import omni

TTS = "Qwen/Qwen3-TTS-12Hz-1.7B-CustomVoice"
PLAIN = """\
stages:
  - {stage_id: 0, devices: "0,1", tensor_parallel_size: 2, enforce_eager: true}
  - {stage_id: 1, devices: "2", enforce_eager: true}
"""
OLDER = """\
stage_args:
  - stage_id: 0
    stage_type: llm
    runtime: {process: true, devices: "0,1", max_batch_size: 4, nice: 5}
    engine_args:
      model_stage: thinker
      model_arch: Qwen3OmniMoeForConditionalGeneration
      worker_cls: gone.Worker
      tensor_parallel_size: 2
    final_output: true
    default_sampling_params: {temperature: 0.4}
runtime:
  enabled: true
  connectors: {shm: {name: SharedMemoryConnector}}
"""


@pytest.fixture
def omnistage(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, **files):
        for name, text in files.items():
            (tmp_path / f"{name}.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        return main(list(arguments)), *capsys.readouterr()

    return run


@pytest.fixture
def imported(omnistage):
    def run(text, *options, model=TTS, **files):
        status, out, err = omnistage("import", "mine.yaml", "--model", model, *options, mine=text, **files)
        assert status == 0, err
        return yaml_io.read(out.encode())[0]["spec"], err

    return run


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.encode("utf-16"),
        PLAIN.replace('"0,1"', "[0, 1]").replace('"2"', "2"),
        PLAIN.replace('"0,1"', '" 0, 1"').replace('"2"', '["2"]'),
        "x-eager: &eager {enforce_eager: true, stage_id: 9}\n"
        + PLAIN.replace("enforce_eager: true", "<<: *eager"),
        PLAIN + "platforms:\nconnectors:\n",
    ],
    ids=["Windows", "UTF-16", "a list and a number", "spaces", "anchors", "empty keys"],
)
def test_spellings_of_one_file_give_one_manifest(imported, text):
    assert imported(text)[0] == {"model": TTS, "pipeline": "qwen3_tts", "deploy": yaml.safe_load(PLAIN)}


def test_a_chain_of_base_files_is_flattened(imported):
    middle = "base_config: /gone/deploy/qwen3_tts.yaml\nstages: [{stage_id: 0, max_num_seqs: 99, seed: 1}]"
    spec, err = imported(
        "base_config: middle.yaml\nstages: [{stage_id: 0, seed: 2}]", model="m", middle=middle
    )
    first = spec["deploy"]["stages"][0]
    assert (spec["pipeline"], "base_config" in spec["deploy"]) == ("qwen3_tts", False)
    assert (first["max_num_seqs"], first["seed"], first["gpu_memory_utilization"]) == (99, 2, 0.3)
    assert "middle.yaml: base_config: /gone/deploy/qwen3_tts.yaml is not here, so the one from" in err


def test_a_base_beside_the_file_overrides_the_shipped_one(imported):
    assert imported("base_config: qwen3_tts.yaml", qwen3_tts=PLAIN)[0]["deploy"] == yaml.safe_load(PLAIN)


def test_a_shipped_file_is_imported_by_its_name(omnistage):
    status, out, _ = omnistage("import", "qwen3_omni_duplex.yaml", "--model=m")
    (pipeline,) = loader.load(out.encode())
    assert (status, pipeline.metadata.name, pipeline.spec.pipeline) == (
        0,
        "qwen3-omni-duplex",
        "qwen3_omni_moe",
    )


@pytest.mark.parametrize("path", ["vllm_omni/deploy/qwen3_tts.yaml", r"C:\omni\deploy\qwen3_tts.yaml"])
def test_a_shipped_file_is_imported_by_its_path_in_the_package(omnistage, path):
    status, out, _ = omnistage("import", path, "--model", TTS)
    assert (status, out) == omnistage("import", "qwen3_tts.yaml", "--model", TTS)[:2]
    assert status == 0


@pytest.mark.parametrize("path", ["mine/qwen3_tts.yaml", "qwen3_tts", "qwen3_tts.yml"])
def test_a_missing_file_that_is_named_like_a_shipped_one_gets_its_name(omnistage, path):
    status, _, err = omnistage("import", path, "--model", TTS)
    assert (status, "write just qwen3_tts.yaml" in err) == (2, True)


@pytest.mark.parametrize("stem", ["1card", "2" * 70, "v1.5_final", "_"])
def test_the_chosen_name_is_also_the_service_s(omnistage, stem):
    out = omnistage("import", f"{stem}.yaml", "--model", TTS, **{stem: PLAIN})[1]
    name = loader.load(out.encode())[0].metadata.name
    assert names.child(name) == name


@pytest.mark.parametrize(("name", "is_noted"), [("1card", True), ("a.b", True), ("a--b", False)])
def test_a_given_name_that_no_service_can_have_is_noted(imported, name, is_noted):
    assert ("the Service will get another name" in imported(PLAIN, "--name", name)[1]) == is_noted


def test_a_model_path_that_no_volume_holds_is_noted(imported):
    assert "--model: no volume of the pod holds /models/mine" in imported(PLAIN, model="/models/mine")[1]


def test_variables_get_the_text_that_upstream_would_give_them(imported):
    env = "{V: 1.10, O: 010, F: on, L: 12345678901234567890, T: 1:30, E: 1e3, H: 0o17, P: 23000, U: }"
    spec, err = imported(f"stages: [{{stage_id: 0, env: {env}}}]")
    assert spec["deploy"]["stages"][0]["env"] == {
        "V": "1.1",
        "O": "8",
        "F": "True",
        "L": "12345678901234567890",
        "T": "90",
        "E": "1000.0",
        "H": "0o17",
        "P": "23000",
        "U": "None",
    }
    assert re.findall(r"env\.(.): vLLM-Omni reads", err) == list("VOFTEU")


def test_variables_of_the_older_format_become_text_too(imported):
    spec, _ = imported(OLDER.replace("nice: 5", "env: {A: true}"), model="/models/mine")
    assert spec["deploy"]["stages"][0]["env"] == {"A": "True"}


def test_the_manifest_has_no_null_for_kubectl_to_remove(imported):
    stage = "{stage_id: 0, max_num_seqs: null, dtype: null, hf_overrides: {a: null, b: [null]}}"
    spec, _ = imported(f"dtype: half\nquantization:\nstages: [{stage}]")
    written = {"stage_id": 0, "dtype": "<null>", "hf_overrides": {"a": "<null>", "b": [None]}}
    assert spec["deploy"] == {"dtype": "half", "stages": [written]}
    resolved = resolve(loader.parse(omni(**spec)).spec).sizing().stages[0]
    assert resolved.engine_args == {"hf_overrides": {"a": None, "b": [None]}}


def test_the_older_format_is_converted_and_what_is_dropped_is_reported(imported):
    spec, err = imported(OLDER, model="/models/mine")
    stage = {"stage_id": 0, "devices": "0,1", "max_num_seqs": 4, "tensor_parallel_size": 2}
    assert spec["pipeline"] == "qwen3_omni_moe_thinker_only"
    assert spec["deploy"] == {
        "async_chunk": False,
        "connectors": {"shm": {"name": "SharedMemoryConnector"}},
        "stages": [stage | {"default_sampling_params": {"temperature": 0.4}}],
    }
    dropped = (
        "stage_type",
        "process",
        "nice",
        "model_stage",
        "model_arch",
        "worker_cls",
        "final_output",
        "enabled",
    )
    assert [key for key in dropped if key not in err] == []


@pytest.mark.parametrize(
    ("text", "model", "options", "pipeline"),
    [
        ("async_chunk: false", "Qwen/Qwen2.5-Omni-7B", [], "qwen2_5_omni"),
        ("async_chunk: false", "Qwen/Qwen3-Omni-30B-A3B-Instruct", [], "qwen3_omni_moe"),
        ("async_chunk: false", "Qwen/Qwen3-Omni-30B-A3B-Thinking", [], "qwen3_omni_moe_thinker_only"),
        ("async_chunk: false", "tencent/HunyuanImage-3.0-Instruct", [], "hunyuan_image_3_moe"),
        ("async_chunk: false", "MiniMaxAI/MiniMax-H3", [], "minimax_h3_disaggregated"),
        ("pipeline: hunyuan_image3_dit_only", TTS, [], "hunyuan_image3_dit"),
        (
            "pipeline: bagel\nasync_chunk: false",
            TTS,
            ["--pipeline", "hunyuan_image3_t2i"],
            "hunyuan_image3_t2i",
        ),
        ("pipeline: bagel", TTS, ["--pipeline=lance"], "lance"),
    ],
)
def test_the_pipeline_is_found_and_the_user_is_told(imported, text, model, options, pipeline):
    spec, err = imported(text, *options, model=model)
    assert spec["pipeline"] == pipeline
    assert pipeline in err


@pytest.mark.parametrize("line", ["", "pipeline: newer\n"])
def test_an_unknown_model_keeps_the_stages_of_its_file(imported, line):
    spec, _ = imported(line + PLAIN, model="someone/freelancer")
    assert (spec["runtime"], spec.get("pipeline")) == ("vllm-omni", "newer" if line else None)


def test_text_stays_text(imported):
    env = {"A": "${oc.env:HOME}", "B": "$(id)", "C": "1e3", "D": "no", "E": "é\u2028\x85\n", "n": "y"}
    stage = f"{{stage_id: 0, env: {json.dumps(env)}, default_sampling_params: {{n: 2}}}}"
    spec, _ = imported(f"stages: [{stage}]")
    assert spec["deploy"]["stages"] == [{"stage_id": 0, "env": env, "default_sampling_params": {"n": 2}}]


def test_the_manifest_is_utf_8_in_any_locale(omnistage, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sys.stdout", out := io.TextIOWrapper(io.BytesIO(), encoding="ascii"))
        omnistage("import", "mine.yaml", "--model=/models/café", mine=PLAIN)
    assert "/models/café".encode() in out.buffer.getvalue()


def test_an_overlay_that_cannot_be_kept_is_reported(imported):
    _, err = imported(PLAIN + "platforms: {nup: {}, xpu: {stages: [{stage_id: 1, max_num_seqs: null}]}}")
    assert "platforms.nup: dropped: no platform has this name; did you mean 'npu'?" in err
    assert "platforms.xpu.stages[0].max_num_seqs: dropped" in err


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        (
            {"mine": "base_config: b.yaml", "b": "base_config: ./mine.yaml"},
            [],
            "mine.yaml -> b.yaml -> mine.yaml",
        ),
        (
            {"mine": "base_config: 0.yaml"} | {str(n): f"base_config: {n + 1}.yaml" for n in range(20)},
            [],
            "16 files",
        ),
        ({"mine": "base_config: qwen3_tt.yaml"}, [], "did you mean 'qwen3_tts.yaml'?"),
        (
            {"mine": "base_config: b.yaml", "b": "stages: 3"},
            [],
            "mine.yaml: b.yaml: stages: should be a valid list",
        ),
        ({"mine": "stages: [{stage_id: 2}]"}, [], "mine.yaml: stages[0].stage_id: no such stage"),
        ({"mine": f"stages: {[{'stage_id': 0}] * 17}"}, [], "at most 16 items"),
        (
            {"mine": "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(25))},
            [],
            "100,000",
        ),
        ({"mine": "#" * (1 << 20) + "\n"}, [], "larger than 1 MiB"),
        ({"mine": ""}, [], "a deploy file is one mapping"),
        ({"mine": "services: {}"}, [], "none of a deploy file's keys"),
        ({"mine": json.dumps(omni())}, [], "a Kubernetes manifest"),
        ({"mine": OLDER}, ["--pipeline=qwen3_omni_moe"], "lists 1, but qwen3_omni_moe has 3 stages"),
        ({"mine": PLAIN}, ["--pipeline=qwen3tts"], "did you mean 'qwen3_tts'?"),
        ({"mine": PLAIN}, ["--name=My TTS"], "--name: cannot be 'My TTS'"),
        (
            {"mine": "stages: [{stage_id: 0, seed: 12345678901234567890}]"},
            [],
            "stages[0].seed: kubectl cannot",
        ),
        ({"mine": "stages: [{stage_id: 0, nnodes: 2}]"}, [], "stages[0].nnodes: cannot be 2"),
        ({"mine": PLAIN}, ["--model=s3://b/m"], "--model: cannot be 's3://b/m'"),
        ({"mine": "async_chunk:\xa0 true\n\n" + PLAIN}, [], "line 1, column 1: U+00A0"),
        ({}, [], "No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gives_2_and_its_cause(omnistage, files, options, message):
    status, out, err = omnistage("import", "mine.yaml", "--model", TTS, *options, **files)
    assert (status, out) == (2, "")
    assert message in err


@pytest.mark.parametrize("text", [PLAIN, OLDER], ids=["plain", "older"])
def test_a_damaged_file_is_rejected_or_gives_a_manifest_that_loads(omnistage, text):
    statuses = set()
    for damaged in mutations.files(text.encode(), 50):
        status, out, _ = omnistage("import", "mine.yaml", "--model=m", mine=damaged)
        statuses.add(status)
        assert status or loader.load(out.encode())
    assert statuses == {0, 2}


def test_the_catalogue_lists_pipelines_and_files(omnistage):
    rows = [line.split() for line in omnistage("catalog")[1].splitlines()]
    assert ["bagel", "bagel.yaml", "text,image", "thinker", ">", "dit"] in rows
    assert len(rows) == 1 + 66 + 5
    assert len(omnistage("catalog", "--files")[1].splitlines()) == 1 + 110
    listed = json.loads(omnistage("catalog", "qwen3_tts", "-o", "json")[1])
    assert listed["version"] == catalogue.current().version
    assert "qwen3_tts_mrv2.yaml" in listed["pipelines"][0]["files"]
    assert omnistage("catalog", "qwen3tts")[0] == 2
    assert ["hunyuan_image3_t2i", "hunyuan_image_3_moe.yaml", "text,image", "AR", ">", "dit"] in rows
    (preset,) = json.loads(omnistage("catalog", "hunyuan_image3_it2i", "-o", "json")[1])["pipelines"]
    assert preset["presetOf"] == "hunyuan_image_3_moe"
    assert preset["values"]["stages"][0]["default_sampling_params"]["temperature"] == 0.6


def test_stage_overrides_change_only_what_was_typed():
    data = json.dumps(omni(stageOverrides={"0": {"seed": 1}})).encode()
    typed = {"0": {"gpu_memory_utilization": 0.5, "compilation_config": {"mode": 0}}}
    before, after = (resolve(loader.load(data, keys)[0].spec).sizing("npu").stages for keys in (None, typed))
    changed = {
        "gpu_memory_utilization": 0.5,
        "compilation_config": {"cudagraph_mode": "PIECEWISE", "mode": 0},
    }
    assert after[0].engine_args == before[0].engine_args | changed
    assert after[1:] == before[1:]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--stage-overrides", '{"0": '], "--stage-overrides: line"),
        (["--stage-overrides", '{"max_num_seqs": 1}'], "must map stage ids to their keys"),
        (["--stage-overrides", '{"7": {}}'], "no such stage; use 0 to 2"),
    ],
)
def test_run_rejects_a_manifest_before_it_starts_anything(omnistage, options, message):
    status, _, err = omnistage("run", "-f", "in.yaml", *options, **{"in": json.dumps(omni())})
    assert status == 2
    assert message in err
