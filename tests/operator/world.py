"""A cluster in memory, in which a test takes the operator's steps one at a time."""

import itertools
from datetime import UTC, datetime

from omnistage_api import loading
from omnistage_operator import (
    inventory,
    names,
    observed,
    preview,
    revisions,
    rollout,
    snapshots,
    status,
    units,
)
from omnistage_operator.manifests import gateway, support
from omnistage_operator.settings import Settings

NOW = datetime(2030, 1, 1, tzinfo=UTC)
READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


def snapshot(*objects):
    nodes = [inventory.node(body) for body in objects if body["kind"] == "Node"]
    holds = [inventory.hold(body) for body in objects if body["kind"] == "Pod"]
    return snapshots.Snapshot(nodes, list(filter(None, holds)))


def plan(manifest, *objects, values=None):
    (result,) = preview.of(
        [loading.parse(manifest)], Settings.model_validate(values or {}), snapshot(*objects)
    )
    return result


def nodes_of(result):
    return {pod.stage: pod.node for pod in result.pods}


class World:
    def __init__(self, manifest, *objects):
        self.manifest, self.objects, self.settings = manifest, list(objects), Settings()
        self.children, self.served, self.refused = [], None, {}
        self._uids = map(str, itertools.count())

    @property
    def seen(self):
        return observed.Observed(list(self.children), self.served)

    def step(self):
        """One pass. Returns what it did to pods and gateways, such as `+thinker@a` or `-gateway`."""
        seen, cluster = self.seen, snapshot(*self.objects)
        self.revision = revision = revisions.target(loading.parse(self.manifest), self.settings, seen)
        stages = {
            unit: self._put(support.stage(revision, unit, seen.find("OmniStage", revision.name(unit.name))))
            for unit in units.of(revision)
        }
        for body in support.objects(revision):
            self._put(body)
        others = inventory.Inventory.of(cluster.nodes, cluster.holds)
        step = rollout.next_step(revision, stages, seen, others, self.refused)
        done = [self.delete(pod.body) for pod in step.delete]
        done += [f"+{_label(self._put(body))}" for body in (*step.together, *step.further)]
        done += [self.delete(pod.body) for pod in step.make_way]
        if rollout.needs_gateway(revision, seen):
            done += [] if seen.of_kind("Deployment", revision.id) else ["+gateway"]
            self._put(gateway.deployment(revision))
        done += [self.delete(body) for body in rollout.retired(revision, stages, seen, NOW)]
        report = status.of_valid(revision, stages, seen, step.placed, step.troubles)
        self.served, self.findings = report.fields["revision"], report.findings
        return [action for action in done if action]

    def settle(self):
        """Take steps, with pods starting and stopping in between, until all is still. Returns the actions."""
        history = []
        for _ in range(20):
            before = repr(self.children), self.served
            history += self.step()
            self.start()
            self.finish_deleting()
            if (repr(self.children), self.served) == before:
                return history
        raise AssertionError(f"It never settles: {history}")

    def start(self):
        for pod in self.seen.pods:
            pod.body["status"] = READY
        for body in self.seen.of_kind("Deployment"):
            self._put({"kind": "Pod", "metadata": dict(body["metadata"]), "spec": {}, "status": READY})

    def delete(self, body):
        if body["kind"] not in ("Pod", "Deployment"):
            return self.children.remove(body)
        for each in self.children:
            if observed.name_of(each) == observed.name_of(body):
                each["metadata"]["deletionTimestamp"] = NOW.isoformat()
        return f"-{_label(body)}"

    def finish_deleting(self):
        self.children = [body for body in self.children if not observed.is_leaving(body)]

    def scale(self, name, replicas):
        self.seen.find("OmniStage", name)["spec"]["replicas"] = replicas

    def reason(self, condition):
        return self.findings[condition].reason

    def _put(self, body):
        existing = self.seen.find(body["kind"], observed.name_of(body))
        body["metadata"]["uid"] = existing["metadata"]["uid"] if existing else next(self._uids)
        if existing:
            self.children[self.children.index(existing)] = body
        else:
            self.children.append(body)
        return body


def _label(body):
    stage, node = (observed.annotation(body, key) for key in (names.STAGE, names.NODE))
    return f"{stage}@{node}" if stage else "gateway"
