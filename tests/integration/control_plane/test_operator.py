"""The operator against the real API server, scheduler and controllers. No container runs here."""

import json
import os
import signal
import subprocess
import sys

import pytest

from omnistage_operator import kube
from tests.support.control_plane.installation import IMAGES
from tests.support.kube import name, uid
from tests.support.objects import GPU, NPU, XPU, node, pipeline, taint, tenant

pytestmark = pytest.mark.control_plane


def test_stages_are_pinned_to_gpu_npu_and_xpu_nodes_with_each_vendor_s_resource_and_image(space, add_nodes):
    add_nodes(
        node("a-reserved", {GPU: 1}, taints=[taint("reserved")]),
        node("gpu", {GPU: 1}, taints=[taint(GPU)]),
        node("npu", {NPU: 1}),
        node("xpu", {XPU: 1}),
    )
    pods = space.serve(pipeline(count=3, on=["cuda", "npu", "xpu"]))
    found = {
        stage: (pod["spec"]["nodeName"], container["resources"]["limits"], container["image"])
        for stage, pod in pods.items()
        for container in pod["spec"]["containers"]
    }
    assert found == {
        "thinker": ("gpu", {GPU: "1"}, IMAGES["cuda"]),
        "relay": ("npu", {NPU: "1"}, IMAGES["npu"]),
        "voice": ("xpu", {XPU: "1"}, IMAGES["xpu"]),
    }
    row = " ".join(space.kubectl("get", "omnipipelines", "--no-headers").split())
    assert row.startswith(f"demo True Serving 3/3 1 cuda, 1 npu, 1 xpu http://demo.{space.name}.svc:8000/v1")
    (event,) = (message for message in space.events("PodCreated") if name(pods["relay"]) in message)
    assert "on npu: it has the first listed accelerator with free capacity. On cuda: gpu has 0 free." in event
    assert any(pod["why"] in event for pod in space.list("omnipipelines")[0]["status"]["pods"])


def test_a_pipeline_waits_whole_and_starts_when_another_is_deleted_leaving_nothing(space, add_nodes):
    add_nodes(node("a", {GPU: 3}))
    space.serve(pipeline("first"))
    space.apply(pipeline())
    assert "a has 0 free" in space.condition("Placed", "NoRoom")
    assert space.list("pods", "omnistage.io/pipeline=demo") == []
    space.kubectl("delete", "omnipipeline/first")
    space.condition("Ready", "Serving")
    space.kubectl("delete", "omnipipeline/demo", "--cascade=foreground")
    space.until(lambda: not space.everything())


def test_a_deleted_pod_is_replaced_and_changes_are_applied(space, add_nodes):
    add_nodes(node("a", {GPU: 3}))
    first = space.serve(pipeline())
    space.kubectl("delete", "pod", name(first["thinker"]))
    space.until(lambda: "thinker" in space.by_stage())

    sized = space.serve(pipeline(sizing={1: {"max_num_seqs": 4}}))
    assert '"max_num_seqs":4' in sized["voice"]["metadata"]["annotations"]["omnistage.io/unit"]
    assert uid(sized["thinker"]) != uid(first["thinker"])

    space.kubectl("scale", "omnistage/demo-voice", "--replicas=2")
    space.until(lambda: "2 2" in " ".join(space.kubectl("get", "omnistage/demo-voice").split()))
    assert uid(sized["thinker"]) in map(uid, space.pods())

    before = set(space.everything()) - {"configmaps/demo-served"}
    space.serve(pipeline(model="other", rollout={"whenNoRoom": "Replace"}))
    space.until(lambda: len(space.everything()) == len(before) + 1)
    lasting = {"omnipipelines", "omnistages", "rolebindings", "secrets", "serviceaccounts"}
    kept = {key for key in before & space.everything().keys() if key.partition("/")[0] not in lasting}
    assert {key.partition("/")[0] for key in kept} == {"services", "endpointslices"}
    assert len(space.pods()) == 3


def test_a_restarted_operator_writes_nothing_but_mends_what_was_broken(space, add_nodes, operator):
    add_nodes(node("a", {GPU: 2}))
    resources = {"requests": {"cpu": 0.5, "memory": "1024Mi"}}
    space.serve(pipeline(count=1, gateway={"resources": resources}))
    space.serve(pipeline("later", count=1))
    operator.process.kill()
    operator.process.wait()
    space.kubectl(
        "patch",
        "service/later",
        "--patch",
        json.dumps({"spec": {"selector": {"omnistage.io/pipeline": "x"}}}),
    )
    writes = space.writes()
    operator.start()
    space.until(lambda: '"later"' in space.kubectl("get", "service/later", "-ojsonpath={.spec.selector}"))
    # Rounds do not overlap, so once another pipeline has a status, the one that passed over both has ended.
    space.apply(pipeline("last", count=1, sizing={0: {"devices": "0,1"}}))
    space.condition("Accepted", "InvalidSpec", "last")
    assert space.writes() - writes == {"services": 1, "omnipipelines": 1}


def test_a_quota_refusal_is_named_and_the_pipeline_holds_nothing_until_it_is_lifted(space, add_nodes):
    add_nodes(node("a", {GPU: 2}))
    space.kubectl("create", "quota", "one-gpu", f"--hard=requests.{GPU}=1")
    space.until(lambda: space.list("resourcequotas")[0].get("status"))
    space.apply(pipeline())
    space.condition("Placed", "QuotaExceeded")
    assert "The ResourceQuota one-gpu has 0" in space.kubectl("describe", "omnipipeline/demo")
    assert space.events("PodCreated") == []
    space.kubectl("delete", "quota/one-gpu")
    space.condition("Ready", "Serving")


def test_a_quota_that_rejects_only_the_gateway_is_named_too(space, add_nodes):
    add_nodes(node("a", {GPU: 1}))
    space.kubectl("create", "quota", "two-pods", "--hard=pods=2")
    space.until(lambda: space.list("resourcequotas")[0].get("status"))
    space.apply(pipeline(count=1, gateway={"replicas": 2}))
    assert "the gateway's pod: exceeded quota: two-pods" in space.condition("Degraded", "QuotaExceeded")


def test_when_the_server_rejects_one_pod_its_siblings_are_released(space, add_nodes):
    add_nodes(node("a", {GPU: 2}))
    space.apply(pipeline(stages=[{"name": "voice", "podTemplate": {"spec": {"hostNetwork": True}}}]))
    assert "violates PodSecurity" in space.condition("Placed", "CreateRefused")
    space.until(lambda: not space.list("pods"))


def test_a_stage_whose_pods_are_rejected_does_not_keep_another_from_changing(space, add_nodes):
    add_nodes(node("a", {GPU: 4}))
    space.serve(pipeline())
    refused = [{"name": "thinker", "podTemplate": {"spec": {"hostNetwork": True}}}]
    space.apply(pipeline(stages=refused, sizing={1: {"num_replicas": 2}}))
    assert "violates PodSecurity" in space.condition("Degraded", "CreateRefused")
    space.until(lambda: len(space.pods()) == 3)


def test_a_bad_edit_is_explained_and_stops_nothing(space, add_nodes):
    add_nodes(node("a", {GPU: 4}))
    pods = set(map(uid, space.serve(pipeline()).values()))

    space.apply(pipeline(sizing={0: {"devices": "0,1"}}))
    assert "spec.deploy.stages[0].devices: lists 2" in space.condition("Accepted", "InvalidSpec")
    space.condition("Ready", "Serving")

    misspelt = {"spec": {"hostnetwork": True}}
    space.apply(pipeline(podTemplate=misspelt))
    assert 'unknown field "spec.hostnetwork"' in space.condition("Degraded", "CreateRefused")
    space.apply(pipeline(gateway={"podTemplate": misspelt}))
    assert "hostnetwork" in space.condition("Degraded", "CreateRefused", words="the Deployment")
    assert set(map(uid, space.pods())) == pods


def test_nothing_that_waits_for_a_change_goes_by_an_earlier_status(space, add_nodes, kubelets, operator):
    def waited(condition, timeout):
        words = ("wait", "omnipipeline/demo", f"--for=condition={condition}", f"--timeout={timeout}s")
        return "condition met" in space.kubectl(*words, check=False)

    def omnistage(*words):
        command = [sys.executable, "-m", "omnistage", *words, "demo", "--namespace", space.name]
        environment = os.environ | {"KUBECONFIG": str(space.cluster.kubeconfig)}
        return subprocess.run(command, env=environment, capture_output=True, check=False).returncode

    def column():
        return space.kubectl("get", "omnipipeline/demo", "--no-headers").split()[-2]

    add_nodes(node("a", {GPU: 2}))
    space.apply(pipeline(count=1))
    assert (waited("UpToDate", 90), column()) == (True, "Complete")

    # With the operator paused, the status is certain to be the earlier one.
    operator.process.send_signal(signal.SIGSTOP)
    try:
        space.apply(pipeline(count=1, sizing={0: {"devices": "0,1"}}))
        assert not waited("UpToDate", 1)
        assert kube.condition(*space.list("omnipipelines"), "UpToDate")["status"] == "True"
    finally:
        operator.process.send_signal(signal.SIGCONT)
    assert omnistage("rollout", "status", "--timeout=90") == 2
    assert (waited("Ready", 0), waited("UpToDate", 0), column()) == (True, False, "InvalidSpec")

    space.apply(pipeline(count=1))
    assert waited("UpToDate", 90)
    revision = space.status()["revision"]
    kubelets.loading.add("a")
    assert omnistage("restart") == 0
    assert (waited("UpToDate", 0), column()) == (False, "RollingOut")
    kubelets.loading.clear()
    assert omnistage("rollout", "status", "--timeout=90") == 0
    assert space.status()["revision"] != revision


def test_what_keeps_only_the_gateway_s_pods_from_the_scheduler_is_named(space, add_nodes):
    def gateway(name, **spec):
        return pipeline(name, count=1, gateway={"podTemplate": {"spec": spec}})

    add_nodes(node("a", {GPU: 3}))
    limits = [{"type": "Container", "max": {"cpu": "4"}, "default": {"cpu": "1"}}]
    space.apply(
        {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "cpu"}, "spec": {"limits": limits}}
    )
    space.apply(
        gateway("gated", schedulingGates=[{"name": "kueue.x-k8s.io/admission"}]),
        gateway("insecure", hostNetwork=True),
        pipeline("large", count=1, gateway={"resources": {"limits": {"cpu": 8}}}),
    )
    space.condition("Degraded", "SchedulingGated", "gated", "Kueue has not admitted it")
    space.condition("Degraded", "CreateRefused", "insecure", "Pod Security admission rejected the gateway's")
    space.condition("Degraded", "CreateRefused", "large", "A LimitRange rejected the gateway's pod: ")


def test_a_pod_that_the_scheduler_preempts_says_so(space, add_nodes, kubelets):
    add_nodes(node("a", {GPU: 1}))
    (victim,) = space.serve(pipeline(count=1, placement={"whenFull": "Provision"})).values()
    kubelets.draining.add(name(victim))
    space.kubectl("create", "priorityclass", space.name, "--value=1000")
    space.kubectl("label", "namespace", space.name, "pod-security.kubernetes.io/enforce-")
    urgent = tenant("urgent", "", {GPU: 1})
    urgent["spec"]["priorityClassName"] = space.name
    space.apply(urgent)
    space.condition("Degraded", "Preempted", words="The scheduler preempted the pod of thinker on a")
    kubelets.draining.clear()


def test_a_node_that_the_scheduler_or_the_kubelet_rejects_is_given_up_for_another(space, add_nodes, kubelets):
    add_nodes(node("a", {GPU: 1}), node("b", {GPU: 1}, {"zone": "x"}), node("c", {GPU: 1}, {"zone": "x"}))
    kubelets.rejecting.add("b")
    # The planner does not read this, and the scheduler rejects a node that lacks the label.
    spread = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
    pods = space.serve(pipeline(count=1, podTemplate={"spec": {"topologySpreadConstraints": [spread]}}))
    assert pods["thinker"]["spec"]["nodeName"] == "c"
    messages = {
        rejection["node"]: rejection["message"]
        for rejection in space.list("omnipipelines")[0]["status"]["refusals"]
    }
    assert "topology spread" in messages["a"]
    assert messages["b"] == "UnexpectedAdmissionError: no devices."
    # The scheduler may also put the gateway's pod on b, which causes an event of its own.
    assert len([message for message in space.events("NodeRefused") if "demo-thinker" in message]) == 2


def test_someone_else_s_service_is_left_alone(space, add_nodes):
    add_nodes(node("a", {GPU: 2}))
    space.kubectl("create", "service", "clusterip", "demo", "--tcp=80")
    theirs = space.everything()["services/demo"]
    space.apply(pipeline())
    assert "The Service demo exists" in space.condition("Ready", "NameConflict")
    assert (space.everything()["services/demo"], space.pods()) == (theirs, [])
    space.kubectl("delete", "service/demo")
    space.condition("Ready", "Serving")


def test_a_name_that_no_service_may_have_is_served_under_one_that_status_gives(space, add_nodes):
    add_nodes(node("a", {GPU: 1}))
    space.apply(manifest := pipeline("2.5-" + "long" * 60, count=1))
    space.condition("Ready", "Serving", name(manifest))
    host = space.list("omnipipelines")[0]["status"]["url"].removeprefix("http://").partition(".")[0]
    assert host in map(name, space.list("services"))


def test_plan_reads_the_current_cluster_and_the_server_takes_what_render_prints(space, add_nodes):
    def omnistage(*args):
        manifest = pipeline(count=1) | {"metadata": {"name": "next", "namespace": space.name}}
        environment = os.environ | {"KUBECONFIG": str(space.cluster.kubeconfig)}
        command = [sys.executable, "-m", "omnistage", *args, "--file=-"]
        return subprocess.check_output(command, input=json.dumps(manifest), text=True, env=environment)

    add_nodes(node("a", {GPU: 1}), node("b", {GPU: 1}))
    space.serve(pipeline(count=1))
    assert json.loads(omnistage("plan", "-o", "json"))["pipelines"][0]["pods"][0]["node"] == "b"
    accepted = space.kubectl("apply", "--dry-run=server", "--filename=-", input=omnistage("render"))
    assert "pod/next-thinker-" in accepted


@pytest.mark.parametrize(
    "request_",
    [
        "get secrets",
        "list secrets",
        "patch omnipipelines",
        "patch nodes",
        "get pods --subresource=log",
        "create clusterroles",
    ],
)
def test_the_operator_has_no_right_that_it_does_not_need(cluster, request_):
    account = "--as=system:serviceaccount:omnistage:omnistage-operator"
    assert cluster.kubectl("auth", "can-i", *request_.split(), account, check=False).stdout.startswith("no")
