"""`omnistage fleet`, against snapshots and a fake API server."""

import json

import pytest
import yaml

from omnistage.main import main
from tests.support.devices import fleet as device_nodes
from tests.support.objects import GPU, dra_slice, gpus, node, pipeline, tenant
from tests.support.operator.queue_status import waiting

H100 = "H100, 80 GB"
STATES = ("total", "used", "reserved", "free", "unavailable", "fragmented")


@pytest.fixture
def fleet(tmp_path, capsys):
    def run(*objects, options=(), exits=0):
        (tmp_path / "cluster").write_text(json.dumps({"items": objects}))
        assert main(["fleet", f"--cluster={tmp_path}/cluster", *options]) == exits
        out, err = capsys.readouterr()
        return err if exits else out

    return run


@pytest.fixture
def report(fleet):
    return lambda *objects, options=(): json.loads(fleet(*objects, options=["-o", "json", *options]))


@pytest.fixture
def place(tmp_path, capsys):
    """Return the objects that the operator would create for a manifest."""

    def run(manifest, *objects):
        (tmp_path / "manifest").write_text(json.dumps(manifest))
        (tmp_path / "nodes").write_text(json.dumps({"items": objects}))
        assert main(["render", f"--file={tmp_path}/manifest", f"--cluster={tmp_path}/nodes"]) == 0
        return list(yaml.safe_load_all(capsys.readouterr().out))

    return run


def priority_class(name, value):
    return {"kind": "PriorityClass", "metadata": {"name": name}, "value": value}


def counts(entry):
    return {state: entry[state] for state in STATES if entry[state]}


def held(entry, key="holders"):
    return [(holder["kind"], holder["name"], holder["devices"]) for holder in entry[key]]


def test_it_shows_the_nodes_the_products_and_the_queue(fleet, place):
    nodes = [gpus("a", "H100", 8), gpus("b", "H100", 8), gpus("c", "L4", 2, unschedulable=True), node("cpu")]
    running = [*place(pipeline("tts"), nodes[0]), tenant("train", "a", {GPU: 1}), tenant("x", "b", {GPU: 3})]
    queue = [waiting("big", reserved={"b": 8}), waiting("later", "2030-01-02")]
    assert fleet(*nodes, *running, *queue).splitlines() == [
        "NODE          PRODUCT      TOTAL  USED  RESERVED  FREE  HELD BY",
        "a             H100, 80 GB  8      3     0         5     default/tts (2), pod default/train (1)",
        "b             H100, 80 GB  8      3     5         0     pod default/x (3); "
        "reserved for team/big (8)",
        "c (Cordoned)  L4, 24 GB    2      0     0         0     -",
        "",
        "PLATFORM  PRODUCT      TOTAL  USED  RESERVED  FREE  FRAGMENTED  UNAVAILABLE",
        "cuda      H100, 80 GB  16     6     5         5     5           0",
        "cuda      L4, 24 GB    2      0     0         0     0           2",
        "",
        "POSITION  PIPELINE    PRIORITY  WAITED  WAITING FOR  REASON",
        "1         team/big    0         5h      Reservation  It waits for capacity.",
        "                                                     big needs 8 devices.",
        "2         team/later  0         5h      Capacity     later needs 8 devices.",
    ]


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        ([], {"free": 8}),
        ([tenant("t", "a", {GPU: 8}, "Succeeded")], {"free": 8}),
        ([tenant("t", "a", {GPU: 3})], {"used": 3, "free": 5, "fragmented": 5}),
        ([tenant("t", "a", {GPU: 9})], {"used": 8}),
        ([waiting("w", reserved={"a": 2, "gone": 8})], {"reserved": 2, "free": 6, "fragmented": 6}),
        ([waiting("v", reserved={"a": 6}), waiting("w", reserved={"a": 6})], {"reserved": 8}),
    ],
)
def test_each_device_has_one_state(report, objects, expected):
    content = report(gpus("a", "H100", 8), *objects)
    assert counts(content["nodes"][0]) == counts(content["products"][0]) == {"total": 8} | expected


def test_mig_slices_are_counted_by_profile_and_are_never_fragmented(report):
    machine = device_nodes.NODES["mig-mixed"] | {"kind": "Node"}
    entries = report(machine, tenant("t", "a", {"nvidia.com/mig-1g.12gb": 1}))["nodes"]
    assert {entry["resource"]: counts(entry) for entry in entries} == {
        GPU: {"total": 1, "free": 1},
        "nvidia.com/mig-1g.12gb": {"total": 2, "used": 1, "free": 1},
        "nvidia.com/mig-3g.47gb": {"total": 1, "free": 1},
    }


def test_a_pod_holds_the_shares_that_its_memory_fills(report, place):
    machine = device_nodes.NODES["hami"] | {"kind": "Node"}
    half_a_card = tenant("t", "a", {GPU: 1, "nvidia.com/gpumem": 40960})
    (entry,) = report(machine, half_a_card, *place(pipeline(count=1), machine))["nodes"]
    assert counts(entry) == {"total": 20, "used": 15, "free": 5}
    assert held(entry) == [("OmniPipeline", "demo", 10), ("Pod", "t", 5)]


def test_dra_devices_are_held_through_claims(report, place):
    machine = node("a"), dra_slice("a", "H100", "H100", "H100", "L4")
    results = [{"driver": "gpu.nvidia.com", "pool": "a", "device": "gpu-2"}]
    claim = {"kind": "ResourceClaim", "metadata": {"name": "train"}, "spec": {}}
    claim["status"] = {"allocation": {"devices": {"results": results}}}
    running = place(pipeline(count=1, on=[{"platform": "cuda", "products": ["H100"]}]), *machine)
    entries = {entry["product"]: entry for entry in report(*machine, claim, *running)["nodes"]}
    assert counts(entries[H100]) == {"total": 3, "used": 2, "free": 1, "fragmented": 1}
    assert counts(entries["L4, 24 GB"]) == {"total": 1, "free": 1}
    assert held(entries[H100]) == [("OmniPipeline", "demo", 1), ("ResourceClaim", "train", 1)]


def test_a_pipeline_whose_label_is_shortened_is_shown_by_its_name(report, place):
    manifest, machine = pipeline("qwen3.5", count=1), gpus("a", "H100", 1)
    (entry,) = report(machine, manifest, *place(manifest, machine))["nodes"]
    assert held(entry) == [("OmniPipeline", "qwen3.5", 1)]


QUEUE = [
    waiting("young", "2030-01-03", position=1),
    waiting("old", "2030-01-01", position=3, namespace="other", reserved={"b": 1}),
    waiting("urgent", "2030-01-04", position=2, priority_class="high"),
    pipeline("running"),
]


def order(content):
    return [(entry["position"], entry["name"], entry["priority"]) for entry in content["queue"]]


def test_the_queue_is_ordered_by_priority_and_age_whatever_the_status_says(report):
    content = report(node("a"), priority_class("high", 10), *QUEUE)
    assert order(content) == [(1, "urgent", 10), (2, "old", 0), (3, "young", 0)]
    assert content["notes"] == []


def test_a_snapshot_says_what_it_cannot_show(report):
    content = report(node("a"), *QUEUE)
    assert order(content) == [(1, "young", 0), (2, "urgent", None), (3, "old", 0)]
    assert "no PriorityClass" in content["notes"][0]
    assert "no OmniPipeline" in report(node("a"))["notes"][0]


def test_a_namespace_selects_its_nodes_and_keeps_its_positions(report):
    cluster = gpus("a", "H100", 1), gpus("b", "H100", 1), priority_class("high", 10), *QUEUE
    content = report(*cluster, options=["-n", "other"])
    assert order(content) == [(2, "old", 0)]
    assert [held(entry, "reservations") for entry in content["nodes"]] == [[("OmniPipeline", "old", 1)]]
    assert content["products"][0]["total"] == 2


def test_invalid_input_gives_2(fleet):
    assert "holds no Node" in fleet(exits=2)
    assert "cannot be the name of a namespace" in fleet(node("a"), options=["-n", "A/b"], exits=2)
    for mistake in ({"position": "first"}, {"since": "noon"}, {"since": "2030-01-01"}):
        body = waiting("w")
        body["status"]["queue"] |= mistake
        assert "malformed" in fleet(node("a"), body, exits=2)


@pytest.mark.processes
async def test_it_reads_only_the_kinds_that_it_shows(api_server, command):
    api_server.bodies = [gpus("a", "H100", 8), waiting("big", reserved={"a": 8})]
    api_server.error_statuses = {"persistentvolumes": 403, "resourcequotas": 403}
    status, out, _ = await command("fleet", "--context", "staging")
    assert (status, "reserved for team/big (8)" in out) == (0, True)
    api_server.error_statuses = {"omnipipelines": 404}
    status, out, _ = await command("fleet")
    assert (status, out.splitlines()[-1]) == (0, "No pipeline is waiting.")


@pytest.mark.processes
@pytest.mark.parametrize("plural", ["nodes", "pods", "omnipipelines"])
async def test_a_user_without_cluster_wide_rights_is_told_what_to_do(api_server, command, plural):
    api_server.error_statuses = {plural: 403}
    status, out, err = await command("fleet")
    assert (status, out) == (1, "")
    assert "in the whole cluster" in err
    assert "`omnistage status NAME`" in err


@pytest.mark.processes
async def test_status_shows_the_queue_entry_and_a_preemption(api_server, command):
    body = waiting("demo", position=4, reserved={"a": 1, "b": 1}, namespace="default")
    preemption = {"scope": "Pipeline", "message": "By prod.", "time": "2030-01-01T00:00:00Z", "replicas": []}
    body["status"]["preemption"] = preemption
    api_server.bodies = [body]
    _, out, _ = await command("status", "demo")
    assert out.split("\n\n")[1].splitlines() == [
        "Preempted at 2030-01-01T00:00:00Z. By prod.",
        f"Number 4 in the queue, since {body['status']['queue']['since']}. It waits for capacity.",
    ]
    _, out, _ = await command("status", "demo", "-o", "json")
    assert json.loads(out).items() >= {"queue": body["status"]["queue"], "preemption": preemption}.items()


def test_an_empty_queue_is_said_to_be_that_of_the_namespace(fleet):
    out = fleet(gpus("a", "H100", 8), waiting("big"), priority_class("high", 9), options=["-n", "speech"])
    assert out.splitlines()[-1] == "No pipeline is waiting in speech."
