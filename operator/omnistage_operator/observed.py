"""A pipeline's children as the API server last gave them, with names for the parts that decisions read."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from omnistage_api import Json, wiring
from omnistage_operator import inventory, names


def name_of(body: Json) -> str:
    return str(body["metadata"]["name"])


def label(body: Json, key: str) -> str:
    return str((body["metadata"].get("labels") or {}).get(key, ""))


def annotation(body: Json, key: str) -> str:
    return str((body["metadata"].get("annotations") or {}).get(key, ""))


def is_leaving(body: Json) -> bool:
    return "deletionTimestamp" in body["metadata"]


def condition(body: Json, type_: str) -> Json:
    listed = body.get("status", {}).get("conditions") or []
    return next((each for each in listed if each["type"] == type_), {})


class Pod:
    def __init__(self, body: Json) -> None:
        self.body = body
        self.name, self.uid = name_of(body), str(body["metadata"].get("uid", ""))
        self.revision, self.stage = label(body, names.REVISION), annotation(body, names.STAGE)
        self.sizing, self.node = annotation(body, names.SIZING), annotation(body, names.NODE)
        self.platform, self.devices = label(body, names.PLATFORM), int(annotation(body, names.DEVICES) or 0)
        self.status: Json = body.get("status", {})
        self.leaving = is_leaving(body)
        self.ended = self.status.get("phase") in ("Succeeded", "Failed")
        self.live = not self.leaving and not self.ended
        self.ready = self.live and condition(body, "Ready").get("status") == "True"

    @property
    def stage_ids(self) -> list[int]:
        return [stage["stage_id"] for stage in json.loads(annotation(self.body, names.UNIT))["stages"]]

    @property
    def unschedulable(self) -> str | None:
        """The scheduler's complaint, unless it is evicting other pods to make room for this one."""
        verdict = condition(self.body, "PodScheduled")
        refused = verdict.get("reason") == "Unschedulable" and not self.status.get("nominatedNodeName")
        return str(verdict.get("message", "")) if refused else None


def holds(pods: Sequence[Pod]) -> list[inventory.Hold]:
    return [hold for pod in pods if (hold := inventory.hold(pod.body))]


@dataclass(frozen=True)
class Observed:
    children: Sequence[Json] = ()
    served: str | None = None
    """The revision that last became ready, from the pipeline's status."""
    mount_failures: Mapping[str, str] = field(default_factory=dict)
    """By pod uid. The kubelet reports these only as events."""

    def of_kind(self, kind: str, revision: str | None = None) -> list[Json]:
        found = (body for body in self.children if body["kind"] == kind)
        return sorted((b for b in found if revision in (None, label(b, names.REVISION))), key=name_of)

    def find(self, kind: str, name: str) -> Json | None:
        return next((body for body in self.children if (body["kind"], name_of(body)) == (kind, name)), None)

    @cached_property
    def pods(self) -> list[Pod]:
        """The stage pods."""
        return [Pod(body) for body in self.of_kind("Pod") if label(body, names.COMPONENT) == "stage"]

    @cached_property
    def gateway_pods(self) -> list[Pod]:
        return [Pod(body) for body in self.of_kind("Pod") if label(body, names.COMPONENT) == "gateway"]

    def is_whole(self, revision: str | None) -> bool:
        """Whether the revision can serve every route: its gateway, and a pod of each stage, are ready."""
        if not any(pod.ready and pod.revision == revision for pod in self.gateway_pods):
            return False
        up = {id_ for pod in self.pods if pod.ready and pod.revision == revision for id_ in pod.stage_ids}
        records = self.of_kind("ConfigMap", revision)
        return any(len(json.loads(each["data"][wiring.GRAPH_FILE])["stages"]) == len(up) for each in records)
