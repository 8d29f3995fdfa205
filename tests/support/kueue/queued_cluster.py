"""A `FakeCluster` with the double of Kueue, which checks that every stage pod has quota of its own."""

import asyncio

from omnistage_operator import kube, names
from omnistage_operator.capacity import amounts
from tests.support.kueue import fake_admission, queues
from tests.support.operator.fake_cluster import FakeCluster


class QueuedCluster(FakeCluster):
    """It has the LocalQueue `team`. On leaving, it fails if a queued pipeline's pod has lacked quota."""

    def __init__(self, *objects, **values):
        self.without_quota = set()
        """The uids of those pods."""
        super().__init__(queues.flavor("any"), queues.local_queue(), *objects, **values)

    async def __aexit__(self, *error):
        await super().__aexit__(*error)
        assert not self.without_quota

    def workloads(self, pipeline="demo"):
        return [body for body in self._all("Workload") if kube.label(body, names.PIPELINE) == pipeline]

    def charged(self, resource):
        """Return how much of the resource's quota is reserved."""
        usage = fake_admission.usage(list(self.objects.values()))
        return sum(amount for (_, name), amount in usage.items() if name == resource)

    def message(self, pipeline, condition):
        return kube.condition(self.pipeline(pipeline), condition)["message"]

    async def respond(self, method, path, query, body):
        if method == "PATCH" and "/workloads/" in path:
            stored = self.objects.get(("Workload", "default", path.split("/")[-2]), {})
            merged = stored.get("status", {}) | body["status"]
            body = body | {"status": {key: value for key, value in merged.items() if value is not None}}
        return await super().respond(method, path, query, body)

    def put(self, body):
        stored = super().put(body)
        self._check_quota()
        return stored

    def remove(self, kind, name, namespace="default"):
        super().remove(kind, name, namespace)
        self._check_quota()

    def _check_quota(self):
        """Each pod needs a pod set to itself, which reserves all the devices that it requests."""
        reserved = {}
        for workload in self._all("Workload"):
            status = workload.get("status", {})
            reclaimed = {entry["name"] for entry in status.get("reclaimablePods", [])}
            for assignment in status.get("admission", {}).get("podSetAssignments", []):
                if assignment["name"] not in reclaimed:
                    reserved[f"{kube.name_of(workload)}/{assignment['name']}"] = amounts.parse(
                        assignment["resourceUsage"]
                    )
        queued = {kube.name_of(body) for body in self._all("OmniPipeline") if kube.label(body, names.QUEUE)}
        for pod in self._all("Pod"):
            if kube.label(pod, names.PIPELINE) not in queued or not kube.label(pod, names.STAGE):
                continue
            quota = reserved.pop(kube.annotation(pod, names.POD_SET), {})
            devices = {name: amount for name, amount in amounts.pod_total(pod["spec"]).items() if "/" in name}
            if amounts.first_shortage(devices, quota):
                self.without_quota.add(pod["metadata"]["uid"])

    async def _run_components(self):
        await asyncio.gather(super()._run_components(), self._admit())

    async def _admit(self):
        while True:
            await asyncio.sleep(1)
            while changed := fake_admission.next_change(list(self.objects.values())):
                self.put(changed)
