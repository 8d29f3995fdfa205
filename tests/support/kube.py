"""An administrator's view of a sandbox cluster. It polls over one connection, as kubectl is too slow."""

import json
import ssl
import time
from collections import Counter

import httpx
from prometheus_client.parser import text_string_to_metric_families

_ROOTS = {
    "omnipipelines": "/apis/omnistage.io/v1alpha1",
    "omnistages": "/apis/omnistage.io/v1alpha1",
    "deployments": "/apis/apps/v1",
    "replicasets": "/apis/apps/v1",
    "rolebindings": "/apis/rbac.authorization.k8s.io/v1",
    "resourceclaims": "/apis/resource.k8s.io/v1",
    "endpointslices": "/apis/discovery.k8s.io/v1",
}
_NAMESPACED = [*_ROOTS, "pods", "services", "configmaps", "secrets", "serviceaccounts"]
_ROOTS["workloads"] = "/apis/kueue.x-k8s.io/v1beta2"
_ALWAYS_THERE = {"serviceaccounts/default", "configmaps/kube-root-ca.crt"}


def connect(cluster):
    config = json.loads(cluster.kubeconfig.read_text())
    server, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    context = ssl.create_default_context(cafile=server["certificate-authority"])
    context.load_cert_chain(user["client-certificate"], user["client-key"])
    return httpx.Client(base_url=server["server"], verify=context, trust_env=False, timeout=60)


def name(body):
    return body["metadata"]["name"]


def uid(body):
    return body["metadata"]["uid"]


class Namespace:
    """One that enforces the strictest Pod Security Standard, unless told otherwise."""

    def __init__(self, cluster, http, name, patience, security="restricted"):
        self.cluster, self.http, self.name, self.patience = cluster, http, name, patience
        metadata = {"name": name, "labels": {"pod-security.kubernetes.io/enforce": security}}
        http.post("/api/v1/namespaces", json={"metadata": metadata}).raise_for_status()
        self.until(lambda: self.list("serviceaccounts"))

    def kubectl(self, *args, **options):
        return self.cluster.kubectl(f"--namespace={self.name}", *args, **options).stdout

    def apply(self, *bodies):
        self.kubectl("apply", "--filename=-", input="\n".join(map(json.dumps, bodies)))

    def list(self, plural, selector=""):
        path = f"{_ROOTS.get(plural, '/api/v1')}/namespaces/{self.name}/{plural}"
        return self.http.get(path, params={"labelSelector": selector}).raise_for_status().json()["items"]

    def pods(self, pipeline="demo"):
        """The pipeline's stage pods that are not being deleted."""
        found = self.list("pods", f"omnistage.io/pipeline={pipeline},app.kubernetes.io/component=stage")
        return [pod for pod in found if "deletionTimestamp" not in pod["metadata"]]

    def by_stage(self, pipeline="demo"):
        return {pod["metadata"]["annotations"]["omnistage.io/stage"]: pod for pod in self.pods(pipeline)}

    def status(self, pipeline="demo"):
        return next(body for body in self.list("omnipipelines") if name(body) == pipeline).get("status", {})

    def everything(self):
        """The version of each object."""
        found = {
            f"{plural}/{name(body)}": body["metadata"]["resourceVersion"]
            for plural in _NAMESPACED
            for body in self.list(plural)
        }
        return {key: version for key, version in found.items() if key not in _ALWAYS_THERE}

    def events(self, reason):
        found = self.list("events")
        return [
            e["message"]
            for e in found
            if (e["involvedObject"]["kind"], e["reason"]) == ("OmniPipeline", reason)
        ]

    def condition(self, type_, reason, pipeline="demo", words=""):
        """Wait until the condition has this reason, for the spec as it is now, and return its message."""

        def message():
            (body,) = (body for body in self.list("omnipipelines") if name(body) == pipeline)
            wanted = {"type": type_, "reason": reason, "observedGeneration": body["metadata"]["generation"]}
            listed = body.get("status", {}).get("conditions", [])
            return next(
                (c["message"] for c in listed if wanted.items() <= c.items() and words in c["message"]), None
            )

        return self.until(message)

    def serve(self, manifest):
        self.apply(manifest)
        self.condition("Progressing", "Complete", name(manifest))
        return self.by_stage(name(manifest))

    def writes(self, verbs=("APPLY",)):
        """The API server's count of such requests, by resource. It includes those that changed nothing."""
        counts = Counter()
        for family in text_string_to_metric_families(self.http.get("/metrics").text):
            for sample in family.samples:
                if sample.name == "apiserver_request_total" and sample.labels["verb"] in verbs:
                    counts[sample.labels["resource"]] += sample.value
        return counts

    def until(self, check):
        deadline = time.monotonic() + self.patience
        while not (result := check()):
            if time.monotonic() > deadline:
                state = self.kubectl("describe", "omnipipelines") + self.kubectl(
                    "get", "pods", "--output=wide"
                )
                raise AssertionError(f"Still waiting after {self.patience} s:\n{state}")
            time.sleep(0.2)
        return result

    def clear(self):
        """Free the devices for the next test."""
        self.kubectl("delete", "omnipipelines,deployments", "--all", "--wait=false")
        self.until(lambda: not self.list("omnistages") and not self.list("replicasets"))
        self.kubectl("delete", "pods", "--all", "--grace-period=1", "--wait=false")
        self.until(lambda: not self.list("pods"))
