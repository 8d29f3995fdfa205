"""The exact order in which the planner creates and deletes pods."""

import pytest

from omnistage_operator import names
from omnistage_operator.settings import Settings
from tests.support.objects import GPU, NPU, cells, node, pipeline, tenant
from tests.support.operator.simulated_cluster import REPLACE, Simulation, serving, settled


def test_stages_and_their_gateway_start_together():
    simulation = Simulation(pipeline(), node("a", {GPU: 2}))
    assert simulation.step() == ["+thinker@a", "+voice@a", "+gateway"]
    assert (simulation.step(), simulation.reason("Ready")) == ([], "Starting")


def test_a_waiting_pipeline_has_no_pod_until_there_is_capacity():
    simulation = Simulation(pipeline(), node("a", {GPU: 2}), tenant("t", "a", {GPU: 1}))
    assert (simulation.settle(), simulation.reason("Placed"), simulation.reason("Ready")) == (
        [],
        "NoRoom",
        "NoRoom",
    )
    simulation.objects.pop()
    assert simulation.settle() == ["+thinker@a", "+voice@a", "+gateway"]


def test_a_deleted_pod_s_replacement_is_pinned_to_its_device_while_it_drains():
    simulation = serving(2)
    simulation.delete(simulation.observed.pods[0].body)
    assert simulation.step() == ["+thinker@a"]
    assert len({pod.name for pod in simulation.observed.pods}) == 3


def test_a_free_device_is_better_than_one_that_is_draining():
    simulation = serving(2)
    simulation.objects.append(node("b", {GPU: 1}))
    assert simulation.settle() == []
    simulation.delete(simulation.observed.pods[0].body)
    assert simulation.step() == ["+thinker@b"]


def test_siblings_are_released_if_a_rejected_pod_has_nowhere_else_to_go():
    simulation = Simulation(pipeline(), node("a", {GPU: 2}))
    simulation.step()
    simulation.step()
    simulation.children.remove(simulation.observed.pods[1].body)
    simulation.refuse("voice", "a")
    assert (simulation.settle(), simulation.reason("Placed")) == (["-thinker@a", "-gateway"], "NodeRefused")


def test_a_pipeline_that_has_served_keeps_the_stages_that_it_can():
    simulation = serving(2)
    simulation.children.remove(simulation.observed.pods[1].body)
    simulation.objects.append(tenant("t", "a", {GPU: 1}))
    assert (simulation.settle(), simulation.reason("Placed"), simulation.reason("Ready")) == (
        [],
        "NoRoom",
        "NoRoom",
    )


def test_new_sizing_rolls_one_stage_and_its_old_pod_serves_meanwhile():
    simulation = serving(3)
    simulation.manifest = pipeline(on=["cuda"], sizing={1: {"max_num_seqs": 4}})
    assert simulation.step() == ["+voice@a"]
    assert (simulation.step(), simulation.reason("Ready"), simulation.reason("Progressing")) == (
        [],
        "Serving",
        "RollingOut",
    )
    simulation.start()
    assert simulation.settle() == ["-voice@a"]


def test_with_no_spare_device_replicas_are_replaced_one_at_a_time():
    simulation = serving(3, sizing={1: {"num_replicas": 2}})
    simulation.manifest = pipeline(on=["cuda"], sizing={1: {"num_replicas": 2, "max_num_seqs": 4}})
    assert simulation.step() == ["+voice@a", "-voice@a"]
    simulation.finish_deleting()
    assert (simulation.step(), simulation.reason("Degraded")) == ([], "Healthy")
    simulation.start()
    assert simulation.settle() == ["+voice@a", "-voice@a"]


@pytest.mark.parametrize("change", [{}, {"model": "other"}], ids=["sizing", "revision"])
def test_an_edit_that_could_never_fit_stops_nothing(change):
    simulation = serving(2)
    simulation.manifest = pipeline(on=["cuda"], sizing={0: {"tensor_parallel_size": 4}}, **change)
    assert (simulation.settle(), simulation.reason("Ready"), simulation.reason("Degraded")) == (
        [],
        "Serving",
        "NoRoom",
    )


def test_an_old_revision_serves_until_the_new_is_whole_and_its_gateway_drains_first():
    simulation = serving(4)
    simulation.manifest = pipeline(on=["cuda"], model="other")
    assert simulation.step() + simulation.step() + simulation.step() == ["+thinker@a", "+voice@a", "+gateway"]
    assert simulation.reason("Ready") == "Serving"
    simulation.start()
    assert simulation.step() + simulation.step() + simulation.step() == ["-gateway"]
    assert simulation.settle() == ["-thinker@a", "-voice@a"]
    revisions = {body["metadata"]["labels"].get(names.REVISION) for body in simulation.children}
    assert revisions == {None, simulation.served, f"{simulation.served}-pods"}


def test_undoing_an_edit_that_never_served_leaves_the_running_pods_alone():
    simulation = serving(4)
    before, pods = simulation.manifest, [pod.uid for pod in simulation.observed.pods]
    simulation.manifest = pipeline(on=["cuda"], model="other")
    simulation.step()
    simulation.manifest = before
    assert simulation.settle() == ["-gateway", "-thinker@a", "-voice@a"]
    assert [pod.uid for pod in simulation.observed.pods] == pods


def test_a_scaled_count_stands_until_the_declared_one_changes():
    simulation = serving(4)
    simulation.scale("demo-voice", 3)
    assert simulation.settle() == ["+voice@a", "+voice@a"]
    simulation.manifest = pipeline(on=["cuda"], sizing={1: {"num_replicas": 2}})
    assert simulation.settle() == ["-voice@a"]
    simulation.scale("demo-voice", 0)
    assert (simulation.settle(), simulation.reason("Ready")) == (["-voice@a", "-voice@a"], "ScaledToZero")


def test_stages_that_come_to_share_a_device_lose_their_spare_omnistage():
    simulation = serving(3)
    simulation.manifest = pipeline(on=["cuda"], sizing={0: {"devices": "0"}, 1: {"devices": "0"}})
    assert simulation.settle() == ["+thinker@a", "+gateway", "-gateway", "-thinker@a", "-voice@a"]
    assert [stage["spec"]["stageIds"] for stage in simulation.observed.of_kind("OmniStage")] == [[0, 1]]


def test_running_pods_stay_when_other_accelerators_are_offered_or_tuned():
    simulation = serving(2)
    simulation.objects.append(node("b", {NPU: 2}))
    overlay = {"platforms": {"npu": {"stages": [{"stage_id": 0, "max_num_seqs": 2}]}}}
    simulation.manifest = pipeline(on=["npu", "cuda"], deploy=overlay, gateway={"replicas": 2})
    assert simulation.settle() == []
    simulation.manifest = pipeline(on=["npu"])
    assert simulation.settle() == ["+thinker@b", "+voice@b", "-thinker@a", "-voice@a"]


@pytest.mark.parametrize("manifest", [pipeline(on=["cuda"]), cells()], ids=["native", "vllm-omni"])
def test_the_gateway_s_options_change_its_pods_and_no_stage(manifest):
    def arguments():
        (gateway,) = simulation.observed.of_kind("Deployment")
        return gateway["spec"]["template"]["spec"]["containers"][0]["args"]

    simulation = settled(manifest, node("a", {GPU: 2}))
    plain = arguments()
    simulation.manifest["spec"]["gateway"] = {"playground": True, "mediaHosts": ["a.example", "b.example"]}
    assert simulation.settle() == []
    assert arguments() == [*plain, "--playground", "--media-host=a.example", "--media-host=b.example"]


def test_new_helm_values_reach_a_pipeline_that_has_served_only_when_it_is_restarted():
    def images():
        return {pod.body["spec"]["containers"][0]["image"] for pod in simulation.observed.pods}

    simulation = serving(4)
    old = images()
    simulation.settings = Settings.model_validate({"images": {"runtime": {"cuda": "newer"}}})
    simulation.delete(simulation.observed.pods[0].body)
    assert (simulation.settle(), images()) == (["+thinker@a"], old)
    simulation.manifest["metadata"]["annotations"] = {names.RESTART: "1"}
    simulation.settle()
    assert images() == {"newer"}


def test_new_helm_values_reach_a_pipeline_that_has_never_served_at_once():
    simulation = Simulation(pipeline(count=1), node("a", {GPU: 1}))
    simulation.step()
    simulation.settings = Settings.model_validate({"images": {"runtime": {"cuda": "mended"}}})
    assert simulation.step() == ["+thinker@a", "-thinker@a", "+gateway", "-gateway"]


def test_a_serving_pod_is_not_deleted_for_one_that_another_node_has_rejected():
    simulation = serving(2)
    simulation.manifest = pipeline(on=["cuda"], sizing={1: {"max_num_seqs": 4}}, rollout=REPLACE)
    simulation.refuse("voice", "b")
    assert (simulation.settle(), simulation.reason("Ready"), simulation.reason("Degraded")) == (
        [],
        "Serving",
        "NodeRefused",
    )


def test_a_revision_that_never_served_is_deleted_before_the_one_that_does():
    simulation = serving(4)
    pods = {pod.uid for pod in simulation.observed.pods}
    simulation.manifest = pipeline(on=["cuda"], model="typo")
    simulation.step()
    simulation.step()
    simulation.manifest = pipeline(on=["cuda"], model="mended")
    assert simulation.step()[:4] == ["+thinker@a", "+voice@a", "-voice@a", "-thinker@a"]
    assert pods < {pod.uid for pod in simulation.observed.pods if pod.live}
