"""What each pod of a cell runs, as judged by vLLM-Omni's own parser, config factory and transfer loader."""

import itertools
from collections import Counter

import pytest
import yaml

from hack import paths
from omnistage_api import catalogue, importer
from omnistage_api.contract.cell_member import CONNECTOR
from tests.support.api.manifests import SHIPPED, child, omni
from tests.support.upstream.startup_checks import StartupCheck

pytestmark = pytest.mark.upstream

NEXT = "0.32.0rc1"
# Files of the catalogue that a release refuses just as they are, by a word of its reason.
OUTDATED = {(NEXT, "hunyuan-image-3-mooncakeconnector.yaml"): "kv_ip"}
LAYOUTS = ("ByDevice", "PerStage", "SinglePod")
HEADLINE = ("qwen3_tts", "qwen3_omni_moe", "hunyuan_image_3_moe", "minimax_h3_disaggregated")
SHARED_MEMORY, MOONCAKE, NIXL = "SharedMemoryConnector", "MooncakeTransferEngineConnector", "NixlConnector"
TEXT = ["${oc.env:HOME}", r"\${a}", r"c:\\${", "1e5", "???", "true", "naïve 🎵\n"]
# What placing a stage is meant to change. The tests of devices and connectors cover these.
PLACED = {
    "runtime_config.devices",
    "runtime_config.num_replicas",
    "connector_config.input_connectors",
    "connector_config.output_connectors",
    "connector_config.omni_kv_config.rank_mapping",
    "model_config.served_model_name",
}


def laid_out(manifest, layout):
    return manifest | {"spec": manifest["spec"] | {"placement": {"layout": layout}}}


def on_file(name, **spec):
    return omni(catalogue.current().files[name].pipeline, deploy={"base_config": name}, **spec)


def replicas(*counts, **keys):
    return {str(stage_id): {"num_replicas": count} | keys for stage_id, count in enumerate(counts)}


_PIPELINES = [name for name, known in catalogue.current().pipelines.items() if known.deploy]
_MANIFESTS = {path.name: yaml.safe_load(path.read_text()) for path in SHIPPED}
_SCALED_FILES = [
    name
    for name, file in catalogue.current().files.items()
    if any(stage.get("num_replicas", 1) > 1 for stage in file.values.get("stages", ()))
]
_INLINE = [
    {"stage_id": 0, "model_stage": "qwen3_tts", "execution_type": "llm_ar"},
    {"stage_id": 1, "model_stage": "code2wav", "execution_type": "llm_generation", "input_sources": [0]}
    | {"final_output": True, "final_output_type": "audio"},
]
_SPECIAL = {
    "copies": omni("qwen3_tts", stageOverrides=replicas(2, 2)),
    "copies on one claim": laid_out(omni("qwen3_tts", stageOverrides=replicas(2, 2)), "SharedClaim"),
    "replicas in one pod": laid_out(omni("qwen3_tts", stageOverrides=replicas(2, 2)), "SinglePod"),
    "uneven replicas": omni(
        stageOverrides={"1": {"devices": "1,2", "num_replicas": 2}, "2": {"env": {"A": "1"}}},
    ),
    "copies that take two devices": omni(
        "bagel",
        stageOverrides={
            "0": {"num_replicas": 2, "devices": "1,3"},
            "1": {"num_replicas": 2, "devices": "0,1,2,3", "tensor_parallel_size": 2},
        },
    ),
    "an overridden KV role": omni(
        "bagel", stageOverrides={"1": {"omni_kv_config": {"need_recv_cache": True, "recv_timeout": 5}}}
    ),
    "a talker that is wider than the head": omni(
        stageOverrides={"1": {"devices": "1,2", "tensor_parallel_size": 2}}
    ),
    "duplex": on_file("qwen3_omni_duplex.yaml"),
    "nixl": on_file("minimax_h3_disaggregated_nixl.yaml"),
    "nixl on one edge": child({"stage_id": 2, "input_connectors": {"from_stage_1": {"name": NIXL}}}),
    "rdma": omni("hunyuan_image3_t2i", rdmaResource="rdma/hca"),
    "an inline topology": omni(
        None,
        runtime="vllm-omni",
        topology={"stages": _INLINE},
        deploy={"base_config": "qwen3_tts.yaml", "pipeline": "qwen3_tts"},
        placement={"layout": "PerStage"},
    ),
}
CASES = {
    **{
        f"{name} {layout} {platform}": (laid_out(omni(name), layout), platform)
        for name, layout in itertools.product(_PIPELINES, LAYOUTS)
        for platform in (("cuda", "npu", "xpu") if name in HEADLINE else ("cuda",))
    },
    **{
        f"{name} {entry['platform']}": (manifest, entry["platform"])
        for name, manifest in _MANIFESTS.items()
        if "pipeline" in manifest["spec"]
        for entry in manifest["spec"].get("placement", {}).get("accelerators")
        or [{"platform": each} for each in ("cuda", "npu", "xpu")]
    },
    **{name: (on_file(name), "cuda") for name in _SCALED_FILES},
    **{name: (manifest, "cuda") for name, manifest in _SPECIAL.items()},
    "cpu": (laid_out(omni("qwen3_tts", stageOverrides=replicas(1, 2, devices="0")), "PerStage"), "cpu"),
}
USERS_CONNECTORS = {"nixl": NIXL, "nixl on one edge": NIXL, "rdma": MOONCAKE}
# Upstream cannot read these from a file as their authors meant them, so there is no original to compare with.
_UNREGISTERED = {"stage_id": 0, "devices": "4,5", "ulysses_degree": 2, "vae_use_tiling": True}
_OURS_ALONE = {
    "text": omni("qwen3_tts", stageOverrides={"0": {"hf_overrides": {"notes": TEXT}}}),
    "unregistered": omni(None, runtime="vllm-omni", deploy={"stages": [_UNREGISTERED]}),
}


@pytest.fixture(scope="module", params=["0.30.0", pytest.param(NEXT, marks=pytest.mark.slow)])
def version(request):
    return request.param


@pytest.fixture(scope="module")
def cells(version, tmp_path_factory):
    """Omnistage refuses none of the cases: `StartupCheck.cell` would raise the reason."""
    check = StartupCheck(tmp_path_factory.mktemp("cells"))
    cases = CASES | {name: (manifest, "cuda") for name, manifest in _OURS_ALONE.items()}
    return check.answer({name: check.cell(*case) for name, case in cases.items()}, version)


def flat(values, path=""):
    # From 0.32, each process draws a name for shared memory's wake-ups. Those with different ones poll.
    if path in PLACED or path.endswith("extra.wakeup_scope"):
        return {}
    if not isinstance(values, dict):
        return {path: values}
    parts = (flat(value, f"{path}.{key}".lstrip(".")) for key, value in values.items())
    return {key: value for part in parts for key, value in part.items()}


def running(process):
    """The devices of each replica that the process starts itself, by stage id."""
    return {
        int(stage_id): [set(map(int, each.split(","))) if each else set() for each in devices]
        for stage_id, devices in process.answer["replicas"].items()
        if process.command.stage_id in (None, int(stage_id))
    }


def needs_a_connector(sender, receiver):
    """By upstream's own topology, not by the catalogue."""
    ours, theirs = sender["stage_pipeline_config"], receiver["stage_pipeline_config"]
    return bool(
        (sender["connector_config"]["async_chunk"] and ours["async_chunk_process_next_stage_input_func"])
        or ours["custom_process_next_stage_input_func"]
        or theirs["requires_full_payload_input"]
        or (sender["connector_config"]["omni_kv_config"] or {}).get("need_send_cache")
    )


@pytest.mark.parametrize("name", CASES)
def test_upstream_starts_the_cell_as_planned(cells, version, name):
    cell = cells[name]
    if word := OUTDATED.get((version, name)):
        assert [word in refusal for refusal in refusals(cell)] == [True] * (1 + len(cell.processes))
    else:
        assert_as_planned(cell, USERS_CONNECTORS.get(name, CONNECTOR))


@pytest.mark.slow
def test_the_files_that_are_new_in_the_next_release_import_and_split(tmp_path):
    check, asked = StartupCheck(tmp_path), {}
    for path in sorted((paths.VLLM_OMNI_NEXT / "vllm_omni" / "deploy").glob("*.yaml")):
        if path.name not in catalogue.current().files and "pipeline" in yaml.safe_load(path.read_text()):
            manifest = importer.convert(path.read_bytes(), path, "example/model").manifest
            asked[path.name] = check.cell(laid_out(manifest, "PerStage"), "cuda")
    assert "minimax_h3_disaggregated_decode.yaml" in asked
    for cell in check.answer(asked, NEXT).values():
        assert_as_planned(cell, CONNECTOR)


def assert_as_planned(cell, networked):
    assert refusals(cell) == []
    assert_same_values(cell)
    assert_devices_as_requested(cell)
    assert_head_waits_for_all(cell)
    assert_connectors_reach(cell, networked)


def refusals(cell):
    answers = cell.original, *(process.answer for process in cell.processes)
    return [answer for answer in answers if isinstance(answer, str)]


def assert_same_values(cell):
    for process in cell.processes:
        own = {stage.stage_id for stage in process.member.stages}
        for stage, original in zip(process.answer["stages"], cell.original["stages"], strict=True):
            ours, theirs = flat(stage), flat(original)
            executor = "runtime_config.distributed_executor_backend"
            if stage["stage_pipeline_config"]["stage_id"] not in own and theirs[executor] is None:
                assert ours.pop(executor) in (theirs.pop(executor), "mp")
            assert ours == theirs
        if (stage_id := process.command.stage_id) is not None:
            env = cell.original["stages"][stage_id]["runtime_config"]["env"] or {}
            assert process.command.env == {key: str(value) for key, value in env.items()}


def assert_devices_as_requested(cell):
    for _, processes in itertools.groupby(cell.processes, lambda process: process.member.index):
        used = set()
        for process in processes:
            for stage_id, replicas in running(process).items():
                used.update(*replicas)
                written = cell.original["replicas"][str(stage_id)][0]
                if written and process.member.platform != "cpu":
                    assert {len(devices) for devices in replicas} == {len(written.split(","))}
        assert used == set(range(process.member.devices))


def assert_head_waits_for_all(cell):
    started = Counter()
    for process in cell.processes:
        started.update({str(stage_id): len(each) for stage_id, each in running(process).items()})
    assert started == {stage_id: len(each) for stage_id, each in cell.original["replicas"].items()}
    for process in cell.processes:
        if process.command.joins_late:
            started[str(process.command.stage_id)] -= len(running(process)[process.command.stage_id])
    assert started == {stage_id: len(each) for stage_id, each in cell.processes[0].answer["replicas"].items()}


def assert_connectors_reach(cell, networked):
    head = cell.processes[0].answer
    assert head["edges"] is not None, "the transfer loader gave up, and left every stage on shared memory"
    assert all(flat(process.answer["edges"]) == flat(head["edges"]) for process in cell.processes)
    for ends, original in cell.original["edges"].items():
        models = {key: value for key, value in original["extra"].items() if "codec" in key or "decode" in key}
        assert models.items() <= head["edges"][ends]["extra"].items()
    names = [connector.get("name", SHARED_MEMORY) for connector in head["connectors"]]
    for sender, ends in enumerate(itertools.pairwise(cell.original["stages"])):
        pods = {p.member.index for p in cell.processes if running(p).keys() & {sender, sender + 1}}
        if not needs_a_connector(*ends):
            # Wiring it would turn its receiver from taking the head's input to waiting for chunks.
            edge = f"{sender}-{sender + 1}"
            assert (edge in head["edges"]) == (edge in cell.original["edges"])
        elif len(pods) > 1:
            assert names[sender : sender + 2] == [networked] * 2
        elif len(cell.processes) == 1:
            assert names[sender : sender + 2] == [SHARED_MEMORY] * 2
        else:
            assert names[sender] == names[sender + 1]


def test_text_stays_text(cells):
    (process,) = cells["text"].processes
    assert process.answer["stages"][0]["model_config"]["hf_overrides"] == {"notes": TEXT}


def test_a_diffusion_model_with_no_registered_pipeline_is_still_sized(cells):
    (process,) = cells["unregistered"].processes
    (stage,) = process.answer["stages"]
    assert (stage["parallel_config"]["ulysses_degree"], stage["diffusion_config"]["vae_use_tiling"]) == (
        2,
        True,
    )
    assert running(process) == {0: [{0, 1}]}


def test_a_headless_sender_of_kv_knows_both_tensor_sizes(cells):
    processes = cells["copies that take two devices"].processes
    (sender,) = (process for process in processes if process.command.joins_late)
    ranks = sender.answer["stages"][0]["connector_config"]["omni_kv_config"]["rank_mapping"]
    assert ranks == {"from_tp": 1, "to_tp": 2}
