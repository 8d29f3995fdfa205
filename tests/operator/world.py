"""A cluster in memory, in which a test takes the operator's steps one at a time."""

import itertools
from datetime import UTC, datetime

from omnistage_api import loading
from omnistage_operator import (
    books,
    failures,
    names,
    observed,
    planning,
    preview,
    retirement,
    status,
)
from omnistage_operator.manifests import gateway, support
from omnistage_operator.settings import Settings

NOW = datetime(2030, 1, 1, tzinfo=UTC)
READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
SETTINGS = Settings()


def room(*objects, settings=SETTINGS):
    counted = books.Books(settings.table, complete=True)
    for body in objects:
        counted.see(body)
    return counted.inventory()


def plan(manifest, *objects, values=None):
    settings = Settings.model_validate(values) if values else SETTINGS
    (result,) = preview.of([loading.parse(manifest)], settings, room(*objects, settings=settings))
    return result


def nodes_of(result):
    return {pod.stage: pod.node for pod in result.pods}


class World:
    def __init__(self, manifest, *objects):
        self.manifest, self.objects, self.settings = manifest, list(objects), SETTINGS
        self.children, self.served, self.refused = [], None, {}
        self.now, self.generation, self.failures = NOW, 1, []
        self._uids = map(str, itertools.count())

    @property
    def seen(self):
        return observed.Observed(list(self.children), self.served)

    def step(self):
        """One pass. Returns what it did to pods and gateways, such as `+thinker@a` or `-gateway`."""
        seen, pipeline = self.seen, loading.parse(self.manifest)
        free = room(*self.objects, *(body for body in self.children if body["kind"] in books.READERS))
        review = failures.Review(pipeline, self.generation, self.settings, seen, self.now)
        failed = review.of(self.failures, free)
        self.failures = failed.failures
        planner = planning.Planner(pipeline, self.settings, seen, self.refused, failed.doomed, self.now)
        self.plan = planner.plan(free)
        (revision, stages), step = self.plan.goal, self.plan.step
        for body in (*stages.values(), *support.objects(revision)):
            self._put(body)
        done = [self.delete(pod.body) for replica in step.delete for pod in replica.pods if not pod.leaving]
        for batch in step.batches:
            bodies = [] if batch.deferred else [body for launch in batch.launches for body in launch.objects]
            done += [f"+{_label(self._put(body))}" for body in bodies]
            done += [self.delete(pod.body) for replica in batch.replaces for pod in replica.pods]
        if step.starts or retirement.needs_gateway(revision.id, seen):
            done += [] if seen.of_kind("Deployment", revision.id) else ["+gateway"]
            self._put(gateway.deployment(revision))
        done += [self.delete(body) for body in retirement.retired(self.plan.goal, seen, self.now)]
        report = status.of_valid(
            self.plan.goal, seen, step.placed, self.plan.troubles(), failed.troubles, self.now
        )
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
            if pod.node:
                pod.body["status"] = READY
        for body in self.seen.of_kind("Deployment"):
            self._put({"kind": "Pod", "metadata": dict(body["metadata"]), "spec": {}, "status": READY})

    def delete(self, body):
        if body["kind"] not in ("Pod", "Deployment"):
            return self.children.remove(body)
        for each in self.children:
            if observed.name_of(each) == observed.name_of(body) and each["kind"] in ("Pod", "Deployment"):
                each["metadata"]["deletionTimestamp"] = self.now.isoformat()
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
        body["metadata"]["creationTimestamp"] = (existing or body)["metadata"].get(
            "creationTimestamp", self.now.isoformat()
        )
        if existing:
            self.children[self.children.index(existing)] = body
        else:
            self.children.append(body)
        return body


def _label(body):
    stage, node = (observed.annotation(body, key) for key in (names.STAGE, names.NODE))
    return f"{stage}@{node}" if stage else "claim" if node else "gateway"
