"""Operators that die, freeze, hand over and lose the API server, on the real control plane."""

import asyncio
import contextlib
import json
import signal
import socket
import time
from collections import Counter

import httpx
import pytest
from kubernetes.aio import client, config
from prometheus_client.parser import text_string_to_metric_families

from omnistage_operator import kube as operator_kube
from omnistage_operator import names, settings
from omnistage_operator.controller import api_client, pipeline_controller
from tests.support import kube
from tests.support.control_plane import installation
from tests.support.kube import name, uid
from tests.support.objects import GPU, node, pipeline
from tests.support.operator.simulated_cluster import plan

pytestmark = pytest.mark.control_plane

LEASE = "/apis/coordination.k8s.io/v1/namespaces/omnistage/leases/omnistage-operator"
WRITES = ("APPLY", "POST", "PUT", "PATCH", "DELETE")


def holder(space):
    return space.http.get(LEASE).json().get("spec", {}).get("holderIdentity")


@pytest.fixture
def no_operator(space, operator):
    """Stops the operator that the other tests share, and starts it again afterwards."""
    space.until(lambda: holder(space))
    operator.stop()
    assert not holder(space)
    yield
    space.http.delete(LEASE)
    operator.start()
    space.until(lambda: holder(space))


class Replica(installation.Operator):
    def begin(self, space, wait=True, **values):
        self.values.write_text(json.dumps(json.loads(self.values.read_text()) | values))
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self.start(f"--health-port={self._port}")
        space.until(lambda: not wait or self.role)
        return self

    @property
    def role(self):
        with contextlib.suppress(httpx.TransportError):
            return self._get("/healthz").json()["status"]

    def samples(self, metric):
        families = text_string_to_metric_families(self._get("/metrics").text)
        return [sample for family in families for sample in family.samples if sample.name == metric]

    def value(self, metric, **labels):
        (sample,) = (sample for sample in self.samples(metric) if labels.items() <= sample.labels.items())
        return sample.value

    def _get(self, path):
        return httpx.get(f"http://127.0.0.1:{self._port}{path}", trust_env=False).raise_for_status()


@pytest.fixture
def begin(space, no_operator, tmp_path):
    started = []

    def begin(**values):
        started.append(Replica(space.cluster, tmp_path, f"{space.name}-{len(started)}"))
        return started[-1].begin(space, **values)

    yield begin
    for replica in started:
        replica.process.kill()
        replica.process.wait()
    for replica in started:
        assert "Traceback" not in replica.log.read_text()


def pods_by_node(space):
    pods = space.list("pods", f"{names.COMPONENT}=stage")
    return Counter(operator_kube.annotation(pod, names.NODE) for pod in pods)


async def lead_for_one_write(connection, values):
    """A new leader, which is gone as soon as one of its writes has taken effect, or it has none to make."""
    written = asyncio.Event()

    @contextlib.contextmanager
    def permit():
        if written.is_set():
            raise asyncio.CancelledError
        yield 30
        written.set()
        raise asyncio.CancelledError

    controller = pipeline_controller.PipelineController(connection.with_write_permit(permit), values)
    await controller.relist()
    working = asyncio.create_task(controller.work())
    while controller.backlog and not written.is_set():  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    working.cancel()
    await asyncio.wait([working])
    return written.is_set()


@pytest.mark.usefixtures("no_operator")
async def test_a_leader_may_die_after_any_write_of_a_start_or_a_rollout(space, add_nodes, operator):
    add_nodes(node("a", {GPU: 2}), node("b", {GPU: 1}))
    values, configuration = settings.load(operator.values.read_bytes()), client.Configuration()
    await config.load_kube_config(str(operator.kubeconfig), client_configuration=configuration)
    seen, deaths = set(), 0

    def is_done():
        (body,) = (body for body in space.list("omnipipelines") if name(body) == "demo")
        done = {"reason": "Complete", "observedGeneration": body["metadata"]["generation"]}
        return done.items() <= operator_kube.condition(body, "Progressing").items()

    async with client.ApiClient(configuration) as connection, asyncio.timeout(space.patience):
        for manifests in ([pipeline(), pipeline("rival")], [pipeline(sizing={1: {"max_num_seqs": 4}})]):
            space.apply(*manifests)
            while not is_done():
                api = api_client.ApiClient(connection, "default")
                await api.discover()
                deaths += await lead_for_one_write(api, values)
                assert pods_by_node(space) <= Counter(a=2, b=1)
                seen |= set(map(uid, space.list("pods", f"{names.COMPONENT}=stage")))
    assert (len(seen), space.pods("rival")) == (3, [])
    assert deaths > 10


@pytest.mark.slow
def test_a_follower_takes_over_from_a_leader_that_is_killed_frozen_or_stopped(space, add_nodes, begin):
    add_nodes(node("a", {GPU: 3}))
    quick = {"operator": {"leaseSeconds": 6}}
    killed = begin(**quick)
    space.until(lambda: killed.role == "leading")
    frozen = begin(**quick)
    assert (frozen.role, frozen.value("omnistage_operator_leader")) == ("following", 0)
    space.apply(pipeline())
    space.until(lambda: space.list("omnistages"))
    killed.process.kill()
    space.condition("Progressing", "Complete")
    assert frozen.value("omnistage_operator_leader") == 1

    stopped = begin(**quick)
    frozen.process.send_signal(signal.SIGSTOP)
    # To the frozen one, the last device is still free.
    space.apply(pipeline("second", count=1), pipeline("third", count=1))
    space.condition("Ready", "Serving", "second")
    space.condition("Placed", "NoRoom", "third")
    pods, earlier_log = set(map(uid, space.list("pods"))), frozen.log.read_text()
    frozen.process.send_signal(signal.SIGCONT)
    assert frozen.process.wait(30) == 1
    since = frozen.log.read_text().removeprefix(earlier_log)
    assert "Stopping. The Lease omnistage/omnistage-operator has passed to" in since
    assert (set(map(uid, space.list("pods"))), pods_by_node(space)) == (pods, {"a": 3})

    stopped.stop()
    assert not holder(space)


@pytest.mark.slow
def test_a_leader_stops_cleanly_at_any_moment_of_its_start(space, begin):
    for seconds in (0, 0.03, 0.06, 0.1, 0.15, 0.2, 0.3, 0.6):
        replica = begin(wait=False)
        while "Leading" not in replica.log.read_text():
            assert replica.process.poll() is None
            time.sleep(0.01)
        time.sleep(seconds)
        replica.stop()
        assert not holder(space)


@pytest.mark.slow
def test_it_outlives_the_api_server_and_learns_what_its_expired_watches_missed(space, add_nodes, begin):
    add_nodes(node("a", {GPU: 1}))
    pods = f"/api/v1/namespaces/{space.name}/pods"
    template = plan(pipeline(count=1), node("a", {GPU: 1})).pods[0].body["spec"]
    tenant = {"metadata": {"name": "tenant"}, "spec": template | {"nodeName": "a"}}
    version = space.http.post(pods, json=tenant).raise_for_status().json()["metadata"]["resourceVersion"]
    replica = begin()
    space.apply(pipeline(count=1))
    space.condition("Placed", "NoRoom")

    with space.cluster.outage():
        space.until(lambda: "Cannot renew the Lease" in replica.log.read_text())
        assert replica.role == "leading"
        replica.process.send_signal(signal.SIGSTOP)
    space.kubectl("delete", "pod/tenant", "--force")
    with space.http.stream("GET", pods, params={"watch": "1", "resourceVersion": version}) as events:
        assert json.loads(next(events.iter_lines()))["object"]["code"] == 410
    replica.process.send_signal(signal.SIGCONT)
    space.condition("Ready", "Serving")
    assert replica.process.poll() is None


@pytest.mark.slow
def test_its_metrics_follow_the_pipelines_and_at_rest_it_writes_only_the_lease(space, add_nodes, begin):
    add_nodes(node("a", {GPU: 2}))
    leader, condition = begin(), "omnistage_pipeline_condition"
    space.serve(pipeline())
    space.apply(pipeline("waiting"))
    space.condition("Placed", "NoRoom", "waiting")
    space.until(lambda: len(leader.samples(condition)) == 12)
    assert leader.value(condition, pipeline="demo", condition="Ready") == 1
    assert leader.value(condition, pipeline="waiting", condition="Placed", reason="NoRoom") == 0
    for outcome in ("placed", "no_room"):
        assert leader.value("omnistage_operator_placements_total", outcome=outcome)
    space.kubectl("delete", "omnipipeline/waiting")
    space.until(lambda: {sample.labels["pipeline"] for sample in leader.samples(condition)} == {"demo"})
    space.until(lambda: not any("waiting" in key for key in space.everything()))

    follower, before = begin(), space.writes(WRITES)
    leader.stop()
    space.until(lambda: follower.value("omnistage_operator_reconciles_total", outcome="done"))
    # Its watches start, and it lists the cluster a second time.
    time.sleep(4)
    assert (space.writes(WRITES) - before).keys() == {"leases"}


@pytest.mark.slow
def test_limited_to_a_namespace_it_needs_and_has_no_right_in_another(space, add_nodes, begin, request):
    add_nodes(node("a", {GPU: 4}))
    other = kube.Namespace(space.cluster, space.http, f"{space.name}-other", space.patience)
    request.addfinalizer(lambda: (installation.install(space.cluster), other.clear()))
    installation.install(space.cluster, f"--set=namespaces={{{space.name}}}")
    other.apply(pipeline())
    replica = begin()
    space.serve(pipeline())
    other.apply(pipeline(count=1))
    space.serve(pipeline(model="other"))
    assert (other.everything().keys(), other.status()) == ({"omnipipelines/demo"}, {})
    assert replica.log.read_text().count(f"{other.name}/demo: left alone") == 1
    assert "cannot" not in replica.log.read_text()

    replica.stop()
    replica = begin(namespaces=[space.name, "deleted"])
    space.until(lambda: 'in the namespace "deleted"' in replica.log.read_text())
    space.kubectl("scale", "omnistage/demo-voice", "--replicas=2")
    space.until(lambda: len(space.pods()) == 3)

    def rights(namespace):
        review = {"spec": {"namespace": namespace}}
        account = {"Impersonate-User": "system:serviceaccount:omnistage:omnistage-operator"}
        path = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews"
        rules = space.http.post(path, json=review, headers=account).json()["status"]["resourceRules"]
        found = {(verb, kind) for rule in rules for verb in rule["verbs"] for kind in rule["resources"]}
        return {right for right in found if not right[1].startswith("selfsubject")}

    inventory = "omnipipelines nodes pods resourcequotas persistentvolumeclaims persistentvolumes"
    inventory += " priorityclasses resourceslices resourceclaims limitranges namespaces"
    reads = {(verb, kind) for verb in ("list", "watch") for kind in inventory.split()}
    reads |= {("get", "omnipipelines"), ("get", "clusterroles"), ("list", "resourceflavors")}
    assert rights(other.name) == reads
    assert {kind for _, kind in rights("omnistage") - rights(other.name)} == {"leases"}
    assert {verb for verb, kind in rights(space.name) if kind == "secrets"} == {"create"}


@pytest.mark.slow
def test_policies_are_accepted_and_follow_the_current_values(space, add_nodes, begin):
    def policies():
        return json.loads(space.kubectl("get", "networkpolicies", "--output=json"))["items"]

    add_nodes(node("a", {GPU: 2}))
    replica = begin()
    pods = space.serve(pipeline(gateway={"allowFrom": [{"podSelector": {}}]}))
    assert list(map(name, policies())) == ["demo-gateway", "demo-stage"]
    replica.stop()
    replica = begin(networkPolicies={"scrapers": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]})
    space.until(lambda: all(len(policy["spec"]["ingress"][1].get("from", [])) == 2 for policy in policies()))
    replica.stop()
    begin(networkPolicies={"enabled": False})
    space.until(lambda: not policies())
    assert set(map(uid, space.pods())) == set(map(uid, pods.values()))


def test_the_policies_close_when_the_namespace_begins_to_deny_ingress_and_open_when_it_stops(
    space, add_nodes, begin
):
    def rules():
        ours = space.kubectl("get", "networkpolicies", "--selector=omnistage.io/pipeline", "--output=json")
        return {name(body): body["spec"]["ingress"] for body in json.loads(ours)["items"]}

    def admits_everyone():
        return {policy for policy, own in rules().items() if any("from" not in rule for rule in own)}

    add_nodes(node("a", {GPU: 2}))
    begin()
    space.serve(pipeline())
    assert rules().keys() == admits_everyone() == {"demo-stage"}
    deny = {"kind": "NetworkPolicy", "metadata": {"name": "deny"}, "spec": {"podSelector": {}}}
    space.apply({"apiVersion": "networking.k8s.io/v1"} | deny)
    space.until(lambda: rules().keys() == {"demo-gateway", "demo-stage"} and not admits_everyone())
    space.kubectl("delete", "networkpolicy", "deny")
    space.until(lambda: rules().keys() == admits_everyone() == {"demo-stage"})
