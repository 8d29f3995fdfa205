"""How vLLM-Omni's cells are placed, built, scaled and rolled out."""

from datetime import timedelta

import pytest

from omnistage_api.contract import cell_member
from omnistage_operator import kube, names, observed
from tests.support.objects import GPU, NPU, catalogued, cells, dra_slice, node
from tests.support.operator.simulated_cluster import Simulation, plan

pytestmark = pytest.mark.processes


def member_settings(pod):
    return cell_member.Member.model_validate_json(kube.annotation(pod.body, names.UNIT))


def stage_of(pod):
    return pod.body["spec"]["containers"][0]


def test_one_omnistage_counts_cells_and_each_is_added_whole_or_not_at_all():
    simulation = Simulation(cells(replicas=2), node("a", {GPU: 1}), node("b", {GPU: 2}))
    assert simulation.settle() == ["+qwen3_tts@b", "+code2wav@b", "+gateway"]
    (stage,) = simulation.observed.of_kind("OmniStage")
    assert (kube.name_of(stage), stage["spec"]["replicas"]) == ("demo-cell", 2)
    assert (simulation.reason("Ready"), simulation.reason("Degraded")) == ("Serving", "NoRoom")
    assert simulation.conditions["Progressing"].message.startswith("1 of 2 cells")

    simulation.objects.append(node("c", {GPU: 1}))
    assert simulation.settle() == ["+qwen3_tts@a", "+code2wav@c"]
    assert simulation.reason("Progressing") == "Complete"
    simulation.scale("demo-cell", 1)
    assert simulation.settle() == ["-qwen3_tts@a", "-code2wav@c"]


def test_media_hosts_go_to_the_gateway_and_replace_no_cell():
    simulation = Simulation(cells(), node("a", {GPU: 2}))
    simulation.settle()
    simulation.manifest["spec"]["gateway"] = {"mediaHosts": ["a.example"]}
    assert [step for step in simulation.settle() if "@" in step] == []
    (gateway,) = simulation.observed.of_kind("Deployment")
    assert "--media-host=a.example" in gateway["spec"]["template"]["spec"]["containers"][0]["args"]


def test_a_cell_keeps_together_and_is_not_drawn_to_another():
    simulation = Simulation(cells(replicas=2), node("a", {GPU: 3}), node("b", {GPU: 4}))
    assert simulation.settle()[:4] == ["+qwen3_tts@a", "+code2wav@a", "+qwen3_tts@b", "+code2wav@b"]


def test_members_connect_to_their_own_head_by_a_name_that_resolves_before_it_is_ready():
    result = plan(cells(replicas=2), node("a", {GPU: 4}))
    services = {kube.name_of(body): body["spec"] for body in result.objects if body["kind"] == "Service"}
    for cell in observed.ObservedState(result.objects).replicas:
        head, worker = cell.pods
        spec = head.body["spec"]
        assert (
            member_settings(head).head
            == member_settings(worker).head
            == f"{spec['hostname']}.{spec['subdomain']}"
        )
        assert (
            member_settings(worker).cell,
            member_settings(worker).index,
            member_settings(worker).size,
        ) == (cell.name, 1, 2)
        assert services[spec["subdomain"]]["publishNotReadyAddresses"]
        assert cell_member.API_PORT_NAME in [port["name"] for port in stage_of(head)["ports"]]
        assert "ports" not in stage_of(worker)


def test_one_setting_drives_the_probes_and_the_launcher():
    for pod in plan(cells(startupTimeoutSeconds=3600), node("a", {GPU: 2})).pods:
        probe = stage_of(pod)["startupProbe"]
        assert (
            member_settings(pod).startup_seconds
            == 3600
            == probe["periodSeconds"] * (probe["failureThreshold"] - 1)
        )
        assert stage_of(pod)["livenessProbe"]["httpGet"]["path"] == "/live"


def test_every_replica_of_a_stage_is_a_member_of_the_cell():
    manifest = cells(stageOverrides={"1": {"num_replicas": 2}})
    assert not plan(manifest, node("a", {GPU: 2})).placed
    pods = plan(manifest, node("a", {GPU: 3})).pods
    assert [(pod.stage_ids, member_settings(pod).index) for pod in pods] == [([0], 0), ([1], 1), ([1], 2)]


def test_a_change_to_one_stage_rolls_whole_cells():
    simulation = Simulation(cells(), node("a", {GPU: 4}))
    simulation.settle()
    simulation.manifest = cells(stageOverrides={"1": {"max_num_seqs": 3}})
    assert simulation.step() == ["+qwen3_tts@a", "+code2wav@a"]
    assert simulation.step() == []
    assert simulation.settle() == ["-qwen3_tts@a", "-code2wav@a"]


def test_a_change_outside_the_stages_reaches_the_pods_too():
    simulation = Simulation(cells(deploy={"base_config": "qwen3_tts.yaml"}), node("a", {GPU: 4}))
    simulation.settle()
    simulation.manifest = cells(
        deploy={"base_config": "qwen3_tts.yaml", "duplex_session": {"max_sessions": 2}}
    )
    simulation.settle()
    assert [member_settings(pod).deploy["duplex_session"] for pod in simulation.observed.pods] == [
        {"max_sessions": 2}
    ] * 2


def test_voices_are_mounted_where_a_head_runs_and_rdma_is_requested_everywhere():
    claim = {"kind": "PersistentVolumeClaim", "metadata": {"name": "kept"}, "spec": {}}
    manifest = cells(voices={"claimName": "kept"}, rdmaResource="rdma/hca")
    assert "rdma/hca" in plan(manifest, node("a", {GPU: 2}), claim).reasons[0]
    pods = plan(manifest, node("a", {GPU: 2, "rdma/hca": 2}), claim).pods
    mounted = [
        cell_member.VOICES_DIR in [mount["mountPath"] for mount in stage_of(pod)["volumeMounts"]]
        for pod in pods
    ]
    assert mounted == [True, False]
    assert [stage_of(pod)["resources"]["limits"] for pod in pods] == [{"rdma/hca": "1", GPU: "1"}] * 2


def test_the_init_container_has_the_stage_s_cpu_and_memory_and_no_device():
    limits = {"cpu": "2", "memory": "4Gi"}
    manifest = cells(stages=[{"name": "qwen3_tts", "resources": {"limits": limits}}])
    head, _ = plan(manifest, node("a", {GPU: 2})).pods
    assert head.body["spec"]["initContainers"][0]["resources"]["limits"] == limits


def test_a_platform_with_no_image_names_the_helm_value():
    values = {"images": {"vllmOmni": {"npu": ""}}}
    result = plan(
        cells(placement={"accelerators": [{"platform": "npu"}]}), node("a", {NPU: 2}), values=values
    )
    assert "set the Helm value images.vllmOmni.npu" in result.reasons[0]


def test_members_on_dra_devices_have_a_claim_for_each_part():
    manifest = catalogued("qwen3_omni_moe", "example/omni", placement={"layout": "SharedClaim"})
    simulation = Simulation(manifest, node("a"), dra_slice("a", "H200", "H200"))
    simulation.settle()
    (cell,) = simulation.observed.replicas
    used = [pod.body["spec"]["resourceClaims"][0]["resourceClaimName"] for pod in cell.pods]
    first, second = map(kube.name_of, cell.claims)
    assert (used, [member_settings(pod).after for pod in cell.pods]) == (
        [first, second, second],
        [None, None, 1],
    )
    assert simulation.reason("Progressing") == "Complete"
    simulation.scale("demo-cell", 0)
    simulation.settle()
    assert simulation.observed.of_kind("ResourceClaim") == []


def test_a_cell_that_only_partly_gets_new_nodes_gives_them_up_in_time():
    simulation = Simulation(
        cells(placement={"whenFull": "Provision", "provisionTimeoutSeconds": 60}), node("a")
    )
    assert simulation.settle() == ["+qwen3_tts@", "+code2wav@"]
    simulation.objects.append(node("new", {GPU: 1}))
    bound = {"type": "PodScheduled", "status": "True", "lastTransitionTime": simulation.now.isoformat()}
    head = simulation.observed.pods[0].body
    head["spec"]["nodeName"], head["status"] = "new", {"conditions": [bound]}
    assert simulation.step() == []
    simulation.now += timedelta(seconds=60)
    assert simulation.step() == ["-qwen3_tts@", "-code2wav@"]


def test_the_plan_says_which_connector_the_split_gets():
    assert cell_member.CONNECTOR in " ".join(plan(cells(), node("a", {GPU: 2})).wiring)
    assert plan(catalogued("qwen3_tts", "any"), node("a", {GPU: 1})).wiring == []


@pytest.mark.parametrize("name", ["x" * 50, "y" * 63, "omni." * 20 + "z"])
def test_a_cell_with_a_long_name_keeps_its_order_and_settles(name):
    manifest = catalogued("qwen3_omni_moe", "example/omni", replicas=2, placement={"layout": "PerStage"})
    simulation = Simulation(manifest | {"metadata": {"name": name}}, node("a", {GPU: 6}))
    simulation.settle()
    assert [[member_settings(pod).index for pod in cell.pods] for cell in simulation.observed.replicas] == [
        [0, 1, 2]
    ] * 2


def test_a_member_that_lingers_on_a_lost_node_keeps_only_its_own_claim():
    simulation = Simulation(cells(), node("a"), dra_slice("a", "H200"), node("b"), dra_slice("b", "H200"))
    simulation.settle()
    (cell,) = simulation.observed.replicas
    simulation.scale("demo-cell", 0)
    simulation.step()
    simulation.children.remove(cell.pods[0].body)
    simulation.step()
    assert simulation.observed.of_kind("ResourceClaim") == cell.claims[1:] != []


def test_ascend_gets_a_working_directory_and_an_account_unless_the_user_has_their_own():
    def head(**spec):
        manifest = catalogued("hunyuan_image3_dit_only", "any", **spec)
        return plan(manifest, node("a", {NPU: 8})).pods[0]

    def mounts(pod):
        return {mount["mountPath"]: mount for mount in stage_of(pod)["volumeMounts"]}

    pod = head()
    assert "readOnly" not in mounts(pod)[stage_of(pod)["workingDir"]]
    (volume,) = (volume for volume in pod.body["spec"]["volumes"] if volume["name"] == "passwd")
    assert mounts(pod)["/etc/passwd"]["subPath"] == volume["downwardAPI"]["items"][0]["path"]
    user = pod.body["spec"]["securityContext"]["runAsUser"]
    assert f"\nomnistage:x:{user}:" in kube.annotation(pod.body, names.PASSWD)
    assert "/etc/passwd" not in mounts(head(podTemplate={"spec": {"securityContext": {"runAsUser": 1000}}}))
