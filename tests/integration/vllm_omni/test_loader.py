"""Omnistage's resolution beside that of vLLM-Omni's own loader, which one subprocess runs for all cases."""

import json

import pytest
import yaml

from hack import upstream
from hack.upstream.__main__ import catalogue_text
from omnistage_api import catalogue, importer, loader, platforms, yaml_io
from omnistage_api.errors import ManifestError
from omnistage_api.resolved import resolve
from omnistage_api.v1alpha1.pipeline import Accelerator
from tests.support.api.manifests import omni, omni_spec
from tests.support.upstream import cases

pytestmark = pytest.mark.upstream

FILES = catalogue.current().files
LAYERED = list(cases.layered(60))
DEGREES = {"0": {"ulysses_degree": 2, "tensor_parallel_size": 2}}
# What upstream adds to a stage's arguments from its own topology and defaults, with no word from a file.
UPSTREAMS_OWN = {
    *(
        "model_arch",
        "model_stage",
        "model_subdir",
        "tokenizer_subdir",
        "model_path_resolver",
        "hf_config_name",
    ),
    *("engine_output_type", "custom_process_next_stage_input_func", "worker_type", "scheduler_cls"),
    *("stage_input_payload_keys", "stage_output_payload_keys", "requires_full_payload_input"),
    *(
        "retains_state_across_chunks",
        "supports_native_mrv2_data_plane",
        "inline_diffusion",
        "model_class_name",
    ),
    *("session_mode", "duplex_max_sessions", "final_output"),
}
UPSTREAMS_DEFAULTS = {
    "active_stream_window": 0,
    "silence_ban_frames": 0,
    "skip_mm_profiling": True,
    "async_scheduling": True,
}


def diffusion(sizes):
    return {"stages": [{"stage_id": 0} | sizes]}


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    folder, asked = tmp_path_factory.mktemp("deploy"), {}

    def add(key, values, pipeline, platform, overrides=None):
        file = folder / f"{len(asked)}.yaml"
        file.write_text(yaml.safe_dump(values))
        asked[key] = {"file": str(file), "pipeline": pipeline, "platform": platform, "overrides": overrides}

    for name, file in FILES.items():
        for platform in platforms.VENDORS:
            path = str(upstream.DEPLOY_FILES / name)
            asked[name, platform] = {"file": path, "pipeline": file.pipeline, "platform": platform}
    base = {"base_config": str(upstream.DEPLOY_FILES / "qwen3_tts.yaml")}
    for index, (values, overrides) in enumerate(LAYERED):
        add(("layered", index), base | values, "qwen3_tts", "npu", overrides)
    for sizes in cases.PARALLEL_SIZES:
        add(str(sizes), diffusion(sizes), "wan2_2_ti2v", "cuda")
    add("degrees", FILES["hunyuan_image3_dit.yaml"].values, "hunyuan_image3_dit", "cuda", DEGREES)
    add("runner", {"model_runner": "v2"}, "qwen3_tts", "npu")
    answer = upstream.read_config(list(asked.values()))
    return dict(zip(asked, answer["resolved"], strict=True)) | {"catalogue": answer["catalogue"]}


def assert_same(spec, platform, expected):
    sized = resolve(spec).sizing(platform)
    for stage, theirs in zip(sized.stages, expected, strict=True):
        runtime, args = theirs["runtime"], theirs["args"]
        added = UPSTREAMS_OWN | {key for key, value in UPSTREAMS_DEFAULTS.items() if args.get(key) == value}
        ours = stage.engine_args | {
            "async_chunk": stage.async_chunk,
            "use_v2_model_runner": sized.model_runner == "v2",
        }
        assert ours == {k: v for k, v in args.items() if v is not None and (k in ours or k not in added)}
        assert stage.name == theirs["name"]
        assert ",".join(map(str, stage.devices)) == runtime.get("devices", "")
        assert (stage.replicas, stage.parallel.world_size) == (
            runtime.get("num_replicas", 1),
            theirs["width"],
        )
        assert stage.env == {name: str(value) for name, value in runtime.get("env", {}).items()}
        assert stage.sampling == theirs.get("default_sampling_params", {})
        assert stage.input_connectors == theirs.get("input_connectors", {})
        assert stage.output_connectors == theirs.get("output_connectors", {})


def named_devices(stages):
    """All that the file names, and a set of its own for each stage that names none."""
    lists = [stage["runtime"].get("devices") for stage in stages]
    named = {number for devices in lists if devices for number in devices.split(",")}
    return len(named) + sum(
        stage["width"] for stage, devices in zip(stages, lists, strict=True) if not devices
    )


def test_the_catalogue_is_current(answers):
    is_current = catalogue.FILE.read_text() == catalogue_text(answers["catalogue"])
    assert is_current, "the catalogue differs from the installed vLLM-Omni: run `make catalogue`"
    assert (len(catalogue.current().pipelines), len(FILES)) == (66, 110)


@pytest.mark.parametrize("name", FILES)
def test_a_shipped_file_resolves_as_upstream_resolves_it(answers, name):
    path = upstream.DEPLOY_FILES / name
    imported = yaml_io.write(importer.convert(path.read_bytes(), path, "example/model").manifest)
    assert "base_config" not in imported
    specs = (
        loader.load(imported.encode())[0].spec,
        omni_spec(FILES[name].pipeline, deploy={"base_config": name}),
    )
    for spec in specs:
        for platform in platforms.VENDORS:
            entry, expected = Accelerator(platform=platform), answers[name, platform]
            assert resolve(spec).obstacle(entry) is None
            assert_same(spec, platform, expected)
            assert sum(
                group.replicas * group.devices for group in resolve(spec).groups(entry)
            ) == named_devices(expected)


@pytest.mark.parametrize("index", range(len(LAYERED)))
def test_layers_and_overrides_have_upstreams_precedence(answers, index):
    values, overrides = LAYERED[index]
    manifest = omni("qwen3_tts", deploy={"base_config": "qwen3_tts.yaml"} | values)
    (pipeline,) = loader.load(json.dumps(manifest).encode(), overrides)
    assert_same(pipeline.spec, "npu", answers["layered", index])


@pytest.mark.parametrize("sizes", cases.PARALLEL_SIZES, ids=str)
def test_parallel_sizes_take_as_many_devices_as_upstream_or_are_rejected_by_both(answers, sizes):
    if isinstance(expected := answers[str(sizes)], str):
        with pytest.raises(ManifestError, match="in dit, "):
            omni_spec("wan2_2_ti2v", deploy=diffusion(sizes))
    else:
        assert_same(omni_spec("wan2_2_ti2v", deploy=diffusion(sizes)), "cuda", expected)


def test_an_override_of_a_diffusion_size_beats_parallel_config(answers):
    assert_same(omni_spec("hunyuan_image3_dit", stageOverrides=DEGREES), "cuda", answers["degrees"])


def test_both_reject_runner_v2_on_npu(answers):
    spec = omni_spec("qwen3_tts", deploy={"model_runner": "v2"})
    assert "V2" in answers["runner"]
    assert "v2" in resolve(spec).obstacle(Accelerator(platform="npu"))
