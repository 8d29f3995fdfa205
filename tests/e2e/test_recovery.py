"""Deletes a pipeline's children on real nodes, one at a time, while a client keeps sending requests."""

import contextlib
import itertools
import json
import threading
import time

import pytest

from omnistage_api import quantities
from tests.support import kube
from tests.support.e2e import devices, traffic, workloads
from tests.support.e2e.fake_pipelines import fake_pipeline
from tests.support.kube import name, uid
from tests.support.runtime.metrics_page import metric

pytestmark = pytest.mark.nodes

# The status follows a fault after a poll and a grace period, so some requests fail before it does.
MOST_UNREPORTED_FAILURES = 30
KEY = "sk-recovery"
KINDS = (
    "services",
    "endpointslices",
    "serviceaccounts",
    "rolebindings",
    "secrets",
    "configmaps",
    "networkpolicies",
    "poddisruptionbudgets",
    "omnistages",
    "deployments",
    "replicasets",
    "pods",
)
# The others are no different for cells.
CELL_KINDS = ("services", "endpointslices", "secrets", "omnistages", "pods")
# A gateway keeps its links, so only a new stage pod shows whether these are in order again.
NEEDED_BY_NEW_PODS = ("Service", "EndpointSlice", "ServiceAccount", "RoleBinding", "Secret", "ConfigMap")


def native():
    # With allowFrom, the gateway has a NetworkPolicy too.
    gateway = {"apiKeySecret": {"name": "keys", "key": "keys"}, "allowFrom": [{"podSelector": {}}]}
    manifest = fake_pipeline("native", on=["cpu"], gateway=gateway)
    return workloads.Workload(manifest, workloads.chain().request)


class Pipeline:
    """One that serves, and a client that finds its Service by name, since the address may change."""

    def __init__(self, space, http, workload):
        self.space, self.http, self.name = space, http, name(workload.manifest)
        path, self._body = workload.request
        self._path = f"/api/v1/namespaces/{space.name}/services/{self.name}:8000/proxy{path}"
        self.samples = []
        """For each request, whether it was served, and whether the status then said `Healthy`."""

    def ask(self):
        answer = traffic.ask(self.http, self._path, self._body)
        return bool(answer.pcm) and not answer.error

    def is_healthy(self):
        reasons = {each["type"]: each["reason"] for each in self.space.status(self.name)["conditions"]}
        return (reasons["Ready"], reasons["Degraded"]) == ("Serving", "Healthy")

    def children(self, kinds=KINDS):
        selector = f"--selector=omnistage.io/pipeline={self.name}"
        return json.loads(self.space.kubectl("get", ",".join(kinds), selector, "--output=json"))["items"]

    def delete(self, body):
        """Return once another object has taken its place."""
        kinds = [body["kind"]]
        count = sum(role(each) == role(body) for each in self.children(kinds))
        self.space.kubectl("delete", body["kind"], name(body), "--wait=false")

        def is_replaced():
            same = [uid(each) for each in self.children(kinds) if role(each) == role(body)]
            return uid(body) not in same and len(same) >= count

        self.space.until(is_replaced)

    def delete_stage_pod(self):
        self.delete(self.space.pods(self.name)[-1] | {"kind": "Pod"})

    def wait_until_recovered(self):
        self.space.condition("Progressing", "Complete", self.name)
        self.space.until(lambda: all(map(workloads.is_ready, self.children(["pods"]))))
        self.space.until(lambda: self.is_healthy() and self.ask())

    @contextlib.contextmanager
    def under_traffic(self):
        """Check that the pipeline recovers from the block, and does not go on failing under `Healthy`."""
        done = threading.Event()

        def keep_asking():
            while not done.is_set():
                self.samples.append((self.ask(), self.is_healthy()))
                time.sleep(0.5)

        self.samples.clear()
        client = threading.Thread(target=keep_asking)
        client.start()
        try:
            yield
            self.wait_until_recovered()
        finally:
            done.set()
            client.join()
        runs = [len(list(run)) for sample, run in itertools.groupby(self.samples) if sample == (False, True)]
        assert max(runs, default=0) <= MOST_UNREPORTED_FAILURES


def role(body):
    """What stays the same when an object is replaced, which its name may not."""
    labels = body["metadata"]["labels"]
    keys = ("kubernetes.io/service-name", "omnistage.io/stage", "app.kubernetes.io/component")
    if body["kind"] in ("Pod", "ReplicaSet", "EndpointSlice", "PodDisruptionBudget"):
        return f"{body['kind']}/{next(filter(None, map(labels.get, keys)), '')}"
    return f"{body['kind']}/{name(body)}"


@contextlib.contextmanager
def serving(space, workload):
    space.kubectl("create", "secret", "generic", "keys", f"--from-literal=keys={KEY}")
    space.serve(workload.manifest)
    with kube.connect(space.cluster) as http:
        http.headers["X-Api-Key"] = KEY
        pipeline = Pipeline(space, http, workload)
        pipeline.wait_until_recovered()
        yield pipeline


def proxy(space, pod, port):
    return f"/api/v1/namespaces/{space.name}/pods/{name(pod)}:{port}/proxy"


def open_paths(space, pod, port):
    """Return those of some likely paths that respond to a caller with no key."""
    base = proxy(space, pod, port)
    paths = ("/", "/health", "/ready", "/metrics", "/load", "/v1/models", "/v1/videos", "/openapi.json")
    return {path for path in paths if space.http.get(base + path).status_code not in (401, 404)}


def test_a_keyed_pipeline_recovers_from_a_new_service_account_and_a_new_link_token(space):
    with serving(space, native()) as pipeline:
        (gateway,) = space.list("pods", "app.kubernetes.io/component=gateway")
        assert open_paths(space, gateway, 8000) == {"/health", "/ready"}
        assert open_paths(space, gateway, 9100) == {"/metrics", "/load"}
        assert open_paths(space, space.by_stage("native")["thinker"], 9100) == {
            "/health",
            "/metrics",
            "/load",
        }

        account, secret, deployment = pipeline.children(["serviceaccounts", "secrets", "deployments"])
        with pipeline.under_traffic():
            # This holds the recovery back, so that the status can be read meanwhile.
            space.kubectl("rollout", "pause", f"deployment/{name(deployment)}")
            pipeline.delete(account)
            space.condition("Degraded", "DiscoveryFailed", "native", "rejects its service account token")
            pipeline.delete_stage_pod()
            space.until(lambda: all(map(workloads.is_ready, space.pods("native"))))
            space.condition("Ready", "DiscoveryFailed", "native")
            space.kubectl("rollout", "resume", f"deployment/{name(deployment)}")

        with pipeline.under_traffic():
            pipeline.delete(secret)
            pipeline.delete_stage_pod()
        (gateway,) = space.list("pods", "app.kubernetes.io/component=gateway")
        page = space.http.get(f"{proxy(space, gateway, 9100)}/metrics").text
        request = gateway["spec"]["containers"][0]["resources"]["requests"]["memory"]
        assert metric(page, "process_resident_memory_bytes") < 0.75 * float(quantities.parse(request))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("workload", "kinds"), [(native, KINDS), (workloads.cells, CELL_KINDS)], ids=["native", "cells"]
)
def test_deleting_any_child_ends_in_recovery(space, workload, kinds, subtests):
    with devices.on_every_node(space.cluster, gpus=4), serving(space, workload()) as pipeline:
        roles = dict.fromkeys(map(role, pipeline.children(kinds)))
        assert len({each.partition("/")[0] for each in roles}) == len(kinds)
        for each in roles:
            with subtests.test(each), pipeline.under_traffic():
                body = next(body for body in pipeline.children() if role(body) == each)
                pipeline.delete(body)
                if body["kind"] in NEEDED_BY_NEW_PODS:
                    pipeline.delete_stage_pod()


@pytest.mark.slow
def test_a_link_token_that_was_edited_reaches_every_pod(space):
    with serving(space, native()) as pipeline, pipeline.under_traffic():
        (secret,) = pipeline.children(["secrets"])
        space.kubectl(
            "patch", "secret", name(secret), "--patch", json.dumps({"stringData": {"token": "new"}})
        )
        pipeline.delete_stage_pod()


@pytest.mark.slow
def test_scaling_a_restart_sleeping_and_waking_never_change_ready_or_degraded(space):
    def transitions():
        conditions = space.status("native")["conditions"]
        return [each["lastTransitionTime"] for each in conditions if each["type"] in ("Ready", "Degraded")]

    def edit(patch):
        space.kubectl("patch", "omnipipeline", "native", "--type=merge", "--patch", json.dumps(patch))

    with serving(space, native()) as pipeline:
        before, revision = transitions(), space.status("native")["revision"]
        space.kubectl("scale", "omnistage/native-voice", "--replicas=2")
        space.until(lambda: space.status("native")["readyPods"] == "3/3")
        edit({"metadata": {"annotations": {"omnistage.io/restart": "1"}}})
        space.until(lambda: space.status("native")["revision"] != revision)
        pipeline.wait_until_recovered()
        policy = {"minReplicas": 0, "maxReplicas": 2, "idleSeconds": 10}
        edit({"spec": {"stages": [{"name": stage, "autoscaling": policy} for stage in ("thinker", "voice")]}})
        space.condition("Ready", "Asleep", "native")
        space.until(lambda: not space.pods("native"))
        assert pipeline.ask()
        space.condition("Ready", "Serving", "native")
        assert transitions() == before
