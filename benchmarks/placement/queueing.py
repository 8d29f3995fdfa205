"""The controller with 300 pipelines, half of them waiting

The cluster is always full. Other pods hold some GPUs, and each round frees one of those.
"""

import contextlib
import itertools
import json
import socket
import statistics
import time
from collections.abc import Iterator

from benchmarks.figures import Spread
from benchmarks.placement import clusters
from benchmarks.placement.clusters import BenchmarkCluster
from omnistage_api import Json
from omnistage_operator import kube, names
from tests.support import objects
from tests.support.control_plane.kubelet import Kubelets

_RUNNING = 150
_WAITING = 150
_ROUNDS = 6
_GPUS_PER_NODE = 3
_COMMON_PRODUCT = "H100"
"""What the running and the waiting pipelines ask for."""
_RARE_PRODUCT = "L4"
"""What only the newest pipeline in the queue asks for."""
# This spans a periodic listing, a renewal of every watch, and four or five resyncs of every pipeline.
_REST_SECONDS = 300
_CPU_PODS = 30
_WEBHOOK_SECONDS = 6
_OPERATOR_ACCOUNT = "system:serviceaccount:omnistage:omnistage-operator"
_FLOW_SCHEMA = "omnistage-operator"


def measure() -> Iterator[Json]:
    with clusters.started() as cluster, _running_kubelets(cluster):
        scenario = _Scenario(cluster)
        scenario.add_pipelines(_COMMON_PRODUCT, _RUNNING - _ROUNDS, "Serving")
        scenario.wait_until_at_rest()
        baseline = scenario.reuse_seconds(_COMMON_PRODUCT)
        yield _row("Seconds to reuse a GPU: no other pipeline waits", Spread.of(baseline))

        scenario.add_pipelines(_COMMON_PRODUCT, _WAITING, "NoRoom")
        scenario.wait_until_at_rest()
        yield from _at_rest(cluster)
        yield _deleting_cpu_pods(cluster, scenario)

        first = scenario.reuse_seconds(_COMMON_PRODUCT)
        yield _reuse_row("all 150 in the queue could use it", first, baseline)
        last = scenario.reuse_seconds(_RARE_PRODUCT)
        yield _reuse_row("only the last in the queue can use it", last, baseline)
        with _blocked_reconcile(cluster):
            blocked = scenario.reuse_seconds(_RARE_PRODUCT)
        yield _reuse_row("only the last can, and another reconcile is blocked", blocked, baseline)


class _Scenario:
    """The nodes, the pods that hold GPUs for later rounds, and the pipelines."""

    def __init__(self, cluster: BenchmarkCluster) -> None:
        self._cluster = cluster
        self._numbers = itertools.count()
        node_count = (_RUNNING + _ROUNDS) // _GPUS_PER_NODE
        self._common_nodes = [f"n{index}" for index in range(node_count)]
        nodes = [objects.gpus(name, _COMMON_PRODUCT, _GPUS_PER_NODE) for name in self._common_nodes]
        nodes += [objects.gpus("rare", _RARE_PRODUCT, 2 * _ROUNDS), objects.gpus("blocked", "H200", 2)]
        cluster.set_nodes(nodes)
        self._pipelines = cluster.create_namespace("pipelines")
        self._tenants = cluster.create_namespace("tenants", security="privileged")
        self._gpu_pods = {
            _COMMON_PRODUCT: self.add_pods(self._common_nodes[: 2 * _ROUNDS], {objects.GPU: 1}),
            _RARE_PRODUCT: self.add_pods(["rare"] * 2 * _ROUNDS, {objects.GPU: 1}),
        }

    def add_pods(self, nodes: list[str], requests: Json) -> list[str]:
        """Create a pod that is no pipeline's on each of these nodes, and return the pods' names."""
        pods = [objects.tenant(f"tenant-{next(self._numbers)}", node, requests) for node in nodes]
        self._tenants.apply(*pods)
        return [kube.name_of(pod) for pod in pods]

    def add_cpu_pods(self, count: int) -> list[str]:
        return self.add_pods(self._common_nodes[:count], {"cpu": 1})

    def delete_pod(self, name: str) -> None:
        path = f"/api/v1/namespaces/{self._tenants.name}/pods/{name}"
        self._cluster.http.delete(path, params={"gracePeriodSeconds": 0}).raise_for_status()

    def add_pipelines(self, product: str, count: int, reason: str) -> None:
        """Create pipelines of one GPU, and wait until their Ready condition has this reason."""
        accelerators = [{"platform": "cuda", "products": [product]}]
        new_names = [f"p{next(self._numbers):03}" for _ in range(count)]
        self._pipelines.apply(*(objects.pipeline(name, count=1, on=accelerators) for name in new_names))
        deadline = time.monotonic() + clusters.TIMEOUT_SECONDS
        for name in new_names:
            path = f"/apis/omnistage.io/v1alpha1/namespaces/{self._pipelines.name}/omnipipelines/{name}"
            while kube.condition(self._cluster.http.get(path).json(), "Ready").get("reason") != reason:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"The Ready condition of {name} does not have the reason {reason}.")
                time.sleep(0.5)

    def wait_until_at_rest(self) -> None:
        """Wait until the operator has applied nothing for a while. A status takes several reconciles."""
        previous = None
        while (writes := self._pipelines.writes()) != previous:
            previous = writes
            time.sleep(10)

    def reuse_seconds(self, product: str) -> list[float]:
        """In each round, queue a pipeline for the product, free a GPU, and time until a new pod is bound."""
        seconds = []
        for _ in range(_ROUNDS):
            self.add_pipelines(product, 1, "NoRoom")
            time.sleep(2)
            seconds.append(self._time_reuse(self._gpu_pods[product].pop()))
        return seconds

    def _time_reuse(self, gpu_pod: str) -> float:
        http = self._cluster.http
        path = f"/api/v1/namespaces/{self._pipelines.name}/pods"
        version = http.get(path, params={"limit": 1}).json()["metadata"]["resourceVersion"]
        query = {"watch": "1", "resourceVersion": version, "labelSelector": f"{names.COMPONENT}=stage"}
        new_pods = set()
        with http.stream("GET", path, params=query) as events:
            began = time.monotonic()
            self.delete_pod(gpu_pod)
            for line in events.iter_lines():
                event = json.loads(line)
                pod = event["object"]
                if event["type"] == "ADDED":
                    new_pods.add(kube.name_of(pod))
                if kube.name_of(pod) in new_pods and pod["spec"].get("nodeName"):
                    return time.monotonic() - began
        raise TimeoutError("No pipeline took the GPU.")


@contextlib.contextmanager
def _running_kubelets(cluster: BenchmarkCluster) -> Iterator[None]:
    kubelets = Kubelets(cluster.http, period=3)
    kubelets.start()
    try:
        yield
    finally:
        kubelets.stop()


def _at_rest(cluster: BenchmarkCluster) -> Iterator[Json]:
    """Count the requests in the API server, by a FlowSchema that matches only the operator's account."""
    everything = {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"]}
    rule = {
        "subjects": [{"kind": "User", "user": {"name": _OPERATOR_ACCOUNT}}],
        "resourceRules": [everything | {"clusterScope": True}],
        "nonResourceRules": [{"verbs": ["*"], "nonResourceURLs": ["*"]}],
    }
    spec = {"matchingPrecedence": 50, "priorityLevelConfiguration": {"name": "workload-low"}, "rules": [rule]}
    flow_schema = {"metadata": {"name": _FLOW_SCHEMA}, "spec": spec}
    cluster.http.post(
        "/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas", json=flow_schema
    ).raise_for_status()

    def request_count() -> float:
        page = cluster.http.get("/metrics").text
        name = "apiserver_flowcontrol_dispatched_requests_total"
        return clusters.sum_of_samples(page, name, flow_schema=_FLOW_SCHEMA)

    # The metric appears with the first request, which a renewal of the Lease soon makes.
    time.sleep(10)
    requests_before = request_count()
    cpu_before = cluster.operator_cpu_seconds()
    time.sleep(_REST_SECONDS)
    rate = (request_count() - requests_before) / _REST_SECONDS
    cpu_share = (cluster.operator_cpu_seconds() - cpu_before) / _REST_SECONDS
    yield _row("API requests a second, at rest", round(rate, 2), "under 1", rate < 1)
    yield _row("Percent of a core, at rest", round(100 * cpu_share, 1))


def _deleting_cpu_pods(cluster: BenchmarkCluster, scenario: _Scenario) -> Json:
    metric = "omnistage_operator_placement_retries_total"
    pods = scenario.add_cpu_pods(_CPU_PODS)
    # The operator must see the capacity taken before it is freed, or nothing would have changed for it.
    scenario.add_pipelines(_COMMON_PRODUCT, 1, "NoRoom")
    before = clusters.sum_of_samples(cluster.operator_metrics_page(), metric)
    for pod in pods:
        scenario.delete_pod(pod)
        time.sleep(1)
    plans = int(clusters.sum_of_samples(cluster.operator_metrics_page(), metric) - before)
    return _row(f"Plans caused by deleting {_CPU_PODS} pods that have no GPU", plans, "0", plans == 0)


@contextlib.contextmanager
def _blocked_reconcile(cluster: BenchmarkCluster) -> Iterator[None]:
    """Block one reconcile for over a minute, and for all the time in this context.

    In its namespace, each of the operator's writes waits for an admission webhook that never responds.
    """

    def long_reconciles() -> float:
        name = "omnistage_operator_reconcile_seconds_bucket"
        # Both buckets must come from one scrape, because other reconciles end all the time.
        page = cluster.operator_metrics_page()
        return clusters.sum_of_samples(page, name, le="+Inf") - clusters.sum_of_samples(page, name, le="60.0")

    namespace = cluster.create_namespace("blocked")
    with socket.create_server(("127.0.0.1", 0), backlog=1000) as silent:
        webhook = {
            "name": "silent.example.test",
            "clientConfig": {"url": f"https://127.0.0.1:{silent.getsockname()[1]}"},
            "rules": [{"operations": ["*"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*/*"]}],
            "matchConditions": [
                {"name": "user", "expression": f"request.userInfo.username == '{_OPERATOR_ACCOUNT}'"},
                {"name": "namespace", "expression": f"request.?namespace.orValue('') == '{namespace.name}'"},
            ],
            "timeoutSeconds": _WEBHOOK_SECONDS,
            "failurePolicy": "Ignore",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
        cluster.http.post(
            path, json={"metadata": {"name": "silent"}, "webhooks": [webhook]}
        ).raise_for_status()
        time.sleep(2)
        before = long_reconciles()
        namespace.apply(objects.pipeline("blocked", on=[{"platform": "cuda", "products": ["H200"]}]))
        yield
        if namespace.status("blocked") or long_reconciles() > before:
            raise RuntimeError("The blocked reconcile ended before the rounds did.")
        # This fails unless the reconcile takes more than a minute.
        namespace.until(lambda: long_reconciles() > before)


def _reuse_row(case: str, seconds: list[float], baseline: list[float]) -> Json:
    ratio = statistics.median(seconds) / statistics.median(baseline)
    row = _row(f"Seconds to reuse a GPU: {case}", Spread.of(seconds), "at most 2", ratio <= 2)
    return row | {"Ratio": round(ratio, 2)}


def _row(measure: str, result: object, goal: str | None = None, is_met: bool | None = None) -> Json:
    return {"Measure": measure, "Result": result, "Ratio": None, "Goal": goal, "Met": is_met}
