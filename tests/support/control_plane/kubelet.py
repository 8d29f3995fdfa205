"""Stands in for the kubelets of nodes that are only API objects: pods turn ready, and deleted ones go."""

import contextlib
import threading

import httpx

_READY = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
_MERGE = {"Content-Type": "application/strategic-merge-patch+json"}


class Kubelets(threading.Thread):
    def __init__(self, http, period=0.2):
        super().__init__(daemon=True)
        self._http, self._period, self._stopping = http, period, threading.Event()
        self.rejecting = set()
        """Nodes whose device plugin has failed."""
        self.loading = set()
        """Nodes on which no pod turns ready."""
        self.draining = set()
        """Pods that are slow to stop."""

    def run(self):
        while not self._stopping.wait(self._period):
            # The API server may be restarting.
            with contextlib.suppress(httpx.HTTPError):
                for pod in self._http.get("/api/v1/pods").raise_for_status().json()["items"]:
                    self._tend(pod)

    def stop(self):
        self._stopping.set()
        self.join()

    def _tend(self, pod):
        path = "/api/v1/namespaces/{namespace}/pods/{name}".format_map(pod["metadata"])
        node, same = pod["spec"].get("nodeName"), {"uid": pod["metadata"]["uid"]}
        if pod["metadata"]["name"] in self.draining:
            return
        if "deletionTimestamp" in pod["metadata"]:
            self._http.request("DELETE", path, json={"gracePeriodSeconds": 0, "preconditions": same})
        elif node and pod["status"]["phase"] == "Pending" and node not in self.loading:
            failed = {
                "status": {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": "no devices"}
            }
            change = failed if node in self.rejecting else _READY
            self._http.patch(f"{path}/status", json=change | {"metadata": same}, headers=_MERGE)
