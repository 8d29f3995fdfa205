"""The exact order in which pods come and go."""

import pytest

from omnistage_operator import names
from omnistage_operator.settings import Settings
from tests.support.objects import GPU, NPU, cells, node, pipeline, tenant
from tests.support.operator.world import REPLACE, World, serving, settled


def test_stages_and_their_gateway_start_together():
    world = World(pipeline(), node("a", {GPU: 2}))
    assert world.step() == ["+thinker@a", "+voice@a", "+gateway"]
    assert (world.step(), world.reason("Ready")) == ([], "Starting")


def test_a_waiting_pipeline_has_no_pod_until_there_is_room():
    world = World(pipeline(), node("a", {GPU: 2}), tenant("t", "a", {GPU: 1}))
    assert (world.settle(), world.reason("Placed"), world.reason("Ready")) == ([], "NoRoom", "NoRoom")
    world.objects.pop()
    assert world.settle() == ["+thinker@a", "+voice@a", "+gateway"]


def test_a_deleted_pod_s_successor_is_pinned_to_its_device_while_it_drains():
    world = serving(2)
    world.delete(world.seen.pods[0].body)
    assert world.step() == ["+thinker@a"]
    assert len({pod.name for pod in world.seen.pods}) == 3


def test_a_free_device_is_better_than_one_that_is_draining():
    world = serving(2)
    world.objects.append(node("b", {GPU: 1}))
    assert world.settle() == []
    world.delete(world.seen.pods[0].body)
    assert world.step() == ["+thinker@b"]


def test_siblings_are_released_if_a_refused_pod_has_nowhere_else_to_go():
    world = World(pipeline(), node("a", {GPU: 2}))
    world.step()
    world.step()
    world.children.remove(world.seen.pods[1].body)
    world.refuse("voice", "a")
    assert (world.settle(), world.reason("Placed")) == (["-thinker@a", "-gateway"], "NodeRefused")


def test_a_pipeline_that_has_served_keeps_the_stages_that_it_can():
    world = serving(2)
    world.children.remove(world.seen.pods[1].body)
    world.objects.append(tenant("t", "a", {GPU: 1}))
    assert (world.settle(), world.reason("Placed"), world.reason("Ready")) == ([], "NoRoom", "NoRoom")


def test_new_sizing_rolls_one_stage_and_its_old_pod_serves_meanwhile():
    world = serving(3)
    world.manifest = pipeline(on=["cuda"], sizing={1: {"max_num_seqs": 4}})
    assert world.step() == ["+voice@a"]
    assert (world.step(), world.reason("Ready"), world.reason("Progressing")) == ([], "Serving", "RollingOut")
    world.start()
    assert world.settle() == ["-voice@a"]


def test_with_no_spare_device_replicas_are_replaced_one_at_a_time():
    world = serving(3, sizing={1: {"num_replicas": 2}})
    world.manifest = pipeline(on=["cuda"], sizing={1: {"num_replicas": 2, "max_num_seqs": 4}})
    assert world.step() == ["+voice@a", "-voice@a"]
    world.finish_deleting()
    assert (world.step(), world.reason("Degraded")) == ([], "Healthy")
    world.start()
    assert world.settle() == ["+voice@a", "-voice@a"]


@pytest.mark.parametrize("change", [{}, {"model": "other"}], ids=["sizing", "revision"])
def test_an_edit_that_could_never_fit_stops_nothing(change):
    world = serving(2)
    world.manifest = pipeline(on=["cuda"], sizing={0: {"tensor_parallel_size": 4}}, **change)
    assert (world.settle(), world.reason("Ready"), world.reason("Degraded")) == ([], "Serving", "NoRoom")


def test_an_old_revision_serves_until_the_new_is_whole_and_its_gateway_drains_first():
    world = serving(4)
    world.manifest = pipeline(on=["cuda"], model="other")
    assert world.step() + world.step() + world.step() == ["+thinker@a", "+voice@a", "+gateway"]
    assert world.reason("Ready") == "Serving"
    world.start()
    assert world.step() + world.step() + world.step() == ["-gateway"]
    assert world.settle() == ["-thinker@a", "-voice@a"]
    revisions = {body["metadata"]["labels"].get(names.REVISION) for body in world.children}
    assert revisions == {None, world.served, f"{world.served}-pods"}


def test_undoing_an_edit_that_never_served_leaves_the_running_pods_alone():
    world = serving(4)
    before, pods = world.manifest, [pod.uid for pod in world.seen.pods]
    world.manifest = pipeline(on=["cuda"], model="other")
    world.step()
    world.manifest = before
    assert world.settle() == ["-gateway", "-thinker@a", "-voice@a"]
    assert [pod.uid for pod in world.seen.pods] == pods


def test_a_scaled_count_stands_until_the_declared_one_changes():
    world = serving(4)
    world.scale("demo-voice", 3)
    assert world.settle() == ["+voice@a", "+voice@a"]
    world.manifest = pipeline(on=["cuda"], sizing={1: {"num_replicas": 2}})
    assert world.settle() == ["-voice@a"]
    world.scale("demo-voice", 0)
    assert (world.settle(), world.reason("Ready")) == (["-voice@a", "-voice@a"], "ScaledToZero")


def test_stages_that_come_to_share_a_device_lose_their_spare_omnistage():
    world = serving(3)
    world.manifest = pipeline(on=["cuda"], sizing={0: {"devices": "0"}, 1: {"devices": "0"}})
    assert world.settle() == ["+thinker@a", "+gateway", "-gateway", "-thinker@a", "-voice@a"]
    assert [stage["spec"]["stageIds"] for stage in world.seen.of_kind("OmniStage")] == [[0, 1]]


def test_running_pods_stay_when_other_accelerators_are_offered_or_tuned():
    world = serving(2)
    world.objects.append(node("b", {NPU: 2}))
    overlay = {"platforms": {"npu": {"stages": [{"stage_id": 0, "max_num_seqs": 2}]}}}
    world.manifest = pipeline(on=["npu", "cuda"], deploy=overlay, gateway={"replicas": 2})
    assert world.settle() == []
    world.manifest = pipeline(on=["npu"])
    assert world.settle() == ["+thinker@b", "+voice@b", "-thinker@a", "-voice@a"]


@pytest.mark.parametrize("manifest", [pipeline(on=["cuda"]), cells()], ids=["native", "vllm-omni"])
def test_the_gateway_s_options_change_its_pods_and_no_stage(manifest):
    def arguments():
        (gateway,) = world.seen.of_kind("Deployment")
        return gateway["spec"]["template"]["spec"]["containers"][0]["args"]

    world = settled(manifest, node("a", {GPU: 2}))
    plain = arguments()
    world.manifest["spec"]["gateway"] = {"playground": True, "mediaHosts": ["a.example", "b.example"]}
    assert world.settle() == []
    assert arguments() == [*plain, "--playground", "--media-host=a.example", "--media-host=b.example"]


def test_new_helm_values_reach_a_pipeline_that_has_served_only_when_it_is_restarted():
    def images():
        return {pod.body["spec"]["containers"][0]["image"] for pod in world.seen.pods}

    world = serving(4)
    old = images()
    world.settings = Settings.model_validate({"images": {"runtime": {"cuda": "newer"}}})
    world.delete(world.seen.pods[0].body)
    assert (world.settle(), images()) == (["+thinker@a"], old)
    world.manifest["metadata"]["annotations"] = {names.RESTART: "1"}
    world.settle()
    assert images() == {"newer"}


def test_new_helm_values_reach_a_pipeline_that_has_never_served_at_once():
    world = World(pipeline(count=1), node("a", {GPU: 1}))
    world.step()
    world.settings = Settings.model_validate({"images": {"runtime": {"cuda": "mended"}}})
    assert world.step() == ["+thinker@a", "-thinker@a", "+gateway", "-gateway"]


def test_a_serving_pod_does_not_make_way_for_one_that_another_node_has_refused():
    world = serving(2)
    world.manifest = pipeline(on=["cuda"], sizing={1: {"max_num_seqs": 4}}, rollout=REPLACE)
    world.refuse("voice", "b")
    assert (world.settle(), world.reason("Ready"), world.reason("Degraded")) == ([], "Serving", "NodeRefused")


def test_a_revision_that_never_served_makes_way_before_the_one_that_does():
    world = serving(4)
    pods = {pod.uid for pod in world.seen.pods}
    world.manifest = pipeline(on=["cuda"], model="typo")
    world.step()
    world.step()
    world.manifest = pipeline(on=["cuda"], model="mended")
    assert world.step()[:4] == ["+thinker@a", "+voice@a", "-voice@a", "-thinker@a"]
    assert pods < {pod.uid for pod in world.seen.pods if pod.live}
