"""A double of Kueue's decisions, for one ClusterQueue with no cohort.

Like Kueue, it only marks a Workload as evicted, and counts its quota until the owner has given that back.
"""

from collections import Counter

from omnistage_operator import kube
from omnistage_operator.capacity import amounts, constraints

_HOSTNAME = "kubernetes.io/hostname"


def next_change(objects):
    """Return one Workload with the status that Kueue would write next, or None if there is nothing to do."""
    return _Admission(objects).next_change()


def usage(objects):
    """Return the quota that is reserved, in whole units, by flavor and resource."""
    admission = _Admission(objects)
    return {key: amount / amounts.UNIT for key, amount in admission.usage(admission.workloads).items()}


class _Admission:
    def __init__(self, objects):
        def of_kind(kind):
            return {kube.name_of(body): body for body in objects if body["kind"] == kind}

        self.flavors = {name: body.get("spec", {}) for name, body in of_kind("ResourceFlavor").items()}
        self.local_queues = of_kind("LocalQueue")
        self.nodes = of_kind("Node")
        self.queue = next(iter(of_kind("ClusterQueue").values()), {}).get("spec", {})
        self.workloads = sorted(
            of_kind("Workload").values(),
            key=lambda body: (-body["spec"]["priority"], body["metadata"]["creationTimestamp"]),
        )

    def next_change(self):
        for workload in self.workloads:
            changed, status = self._decide(workload)
            if status != changed.get("status", {}):
                return changed | {"status": status}
        return None

    def usage(self, workloads):
        used = Counter()
        for workload in workloads:
            status = workload.get("status", {})
            reclaimed = {entry["name"] for entry in status.get("reclaimablePods", [])}
            for assignment in status.get("admission", {}).get("podSetAssignments", []):
                for resource, name in (
                    assignment["flavors"].items() if assignment["name"] not in reclaimed else ()
                ):
                    used[name, resource] += amounts.parse(assignment["resourceUsage"])[resource]
        return used

    def _decide(self, workload):
        status = workload.get("status", {})
        if not workload["spec"].get("active", True):
            return workload, _with(status, "Evicted", True, "Deactivated", "The workload is deactivated")
        if "admission" in status:
            is_ready = all(check["state"] == "Ready" for check in status.get("admissionChecks", []))
            return workload, _with(
                status, "Admitted", is_ready, "Admitted" if is_ready else "UnsatisfiedChecks"
            )
        if workload["spec"]["queueName"] not in self.local_queues:
            message = f"LocalQueue {workload['spec']['queueName']} doesn't exist"
            return workload, _with(status, "QuotaReserved", False, "Misconfigured", message)
        assignments, message = self._assign(workload, self.workloads)
        if assignments:
            return workload, self._reserved(status, assignments)
        victims = self._victims(workload)
        for victim in victims:
            if kube.condition(victim, "Evicted").get("status") != "True":
                return victim, _with(
                    victim["status"], "Evicted", True, "Preempted", "Preempted to accommodate a workload"
                )
        if victims:
            message += f". Pending the preemption of {len(victims)} workload(s)"
        return workload, _with(status, "QuotaReserved", False, "WaitingForQuota", message)

    def _reserved(self, status, assignments):
        status = _with(status, "QuotaReserved", True, "QuotaReserved")
        status = _with(status, "Evicted", False, "QuotaReserved")
        checks = self.queue.get("admissionChecksStrategy", {}).get("admissionChecks", [])
        return status | {
            "admission": {"clusterQueue": "shared", "podSetAssignments": assignments},
            "admissionChecks": [check | {"state": "Pending", "message": ""} for check in checks],
        }

    def _victims(self, workload):
        """Return the newest Workloads of lower priority without which it fits."""
        victims = []
        for other in reversed(self.workloads):
            if other["spec"]["priority"] < workload["spec"]["priority"] and "admission" in other.get(
                "status", {}
            ):
                victims.append(other)
                if self._assign(workload, [body for body in self.workloads if body not in victims])[0]:
                    return victims
        return []

    def _assign(self, workload, beside):
        """Return the assignments, or None and the cause."""
        used = self.usage(beside)
        reclaimed = {entry["name"] for entry in workload.get("status", {}).get("reclaimablePods", [])}
        assignments = []
        for pod_set in workload["spec"]["podSets"]:
            spec = pod_set["template"]["spec"]
            requests = amounts.pod_total(spec) - Counter(pods=amounts.UNIT)
            assignment = {"name": pod_set["name"], "flavors": {}, "resourceUsage": {}}
            for resource, amount in requests.items() if pod_set["name"] not in reclaimed else ():
                quotas = self._quotas(resource, spec)
                name = next(
                    (name for name, quota in quotas.items() if used[name, resource] + amount <= quota), None
                )
                if not name:
                    cause = "insufficient quota for" if quotas else "no flavor for"
                    return None, f"couldn't assign flavors to pod set {pod_set['name']}: {cause} {resource}"
                used[name, resource] += amount
                assignment["flavors"][resource] = name
                assignment["resourceUsage"][resource] = f"{amount}m"
                if "topologyName" in self.flavors[name]:
                    assignment["topologyAssignment"] = self._last_host(name)
            assignments.append(assignment)
        return assignments, ""

    def _quotas(self, resource, pod_spec):
        return {
            flavor["name"]: amounts.parse({resource: quota["nominalQuota"]})[resource]
            for group in self.queue.get("resourceGroups", [])
            for flavor in group["flavors"]
            for quota in flavor["resources"]
            if quota["name"] == resource
            and _matches(pod_spec, self.flavors[flavor["name"]].get("nodeLabels", {}))
        }

    def _last_host(self, flavor):
        wanted = self.flavors[flavor]["nodeLabels"].items()
        all_labels = (node["metadata"]["labels"] for node in self.nodes.values())
        host = max(labels[_HOSTNAME] for labels in all_labels if wanted <= labels.items())
        domain = {"domainCount": 1, "valuesPerLevel": [{"universal": host}], "podCounts": {"universal": 1}}
        return {"levels": [_HOSTNAME], "slices": [domain]}


def _matches(pod_spec, labels):
    """Only requirements on the keys of the flavor's own labels count."""

    def meets(term):
        own = (found for found in term.get("matchExpressions", []) if found["key"] in labels)
        return all(constraints.matches(found, labels[found["key"]]) for found in own)

    is_selected = all(
        labels.get(key, value) == value for key, value in pod_spec.get("nodeSelector", {}).items()
    )
    return is_selected and any(map(meets, constraints.required_terms(pod_spec) or [{}]))


def _with(status, type_, is_true, reason, message=""):
    condition = {"type": type_, "status": str(is_true), "reason": reason, "message": message}
    conditions = {found["type"]: found for found in status.get("conditions", [])}
    return status | {"conditions": list((conditions | {type_: condition}).values())}
