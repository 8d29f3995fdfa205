"""A cluster in memory, in which a test runs the operator's real reconciles one at a time, on virtual time."""

import asyncio
import copy
from datetime import UTC, datetime, timedelta

from omnistage_api import loader, wiring
from omnistage_api.v1alpha1.status import PipelineStatus
from omnistage_operator import kube, names, observed
from omnistage_operator.capacity import cache
from omnistage_operator.controller import reconciler, snapshots
from omnistage_operator.controller.capacity_informer import CapacityInformer
from omnistage_operator.controller.pipeline_informer import pipeline_key
from omnistage_operator.controller.scheduler import Scheduler
from omnistage_operator.dry_run import preview
from omnistage_operator.health import node_rejections
from omnistage_operator.settings import Settings
from omnistage_operator.status.conditions import ConditionState
from tests.support.objects import GPU, node, pipeline
from tests.support.operator.in_memory_client import InMemoryClient

NOW = datetime(2030, 1, 1, tzinfo=UTC)
READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
UNSCHEDULABLE = {"conditions": [{"type": "PodScheduled", "reason": "Unschedulable", "message": "No nodes."}]}
REPLACE = {"whenNoRoom": "Replace"}
SETTINGS = Settings()


def inventory_of(*objects, settings=SETTINGS):
    counted = cache.CapacityCache(settings.table, complete=True)
    for body in objects:
        counted.see(body)
    return counted.inventory()


def plan(manifest, *objects, values=None):
    settings = Settings.model_validate(values) if values else SETTINGS
    (result,) = preview.for_pipelines(
        [loader.parse(manifest)], settings, inventory_of(*objects, settings=settings)
    )
    return result


def nodes_of(result):
    return {pod.stage: pod.node for pod in result.pods}


class Simulation:
    """One pipeline with its children. `objects` are the cluster's nodes, quotas and other pods."""

    def __init__(self, manifest, *objects):
        self.manifest = manifest
        self.objects = list(objects)
        self.settings = SETTINGS
        self.generation = 0
        self.memory = reconciler.ReconcileMemory()
        self.server = InMemoryClient(NOW)
        self._spec = None
        self.result = None
        """What the last reconcile returned."""
        self.is_waiting = False
        """Whether the last reconcile left the pipeline in the scheduler's queue."""
        self.reserved = []
        """What the scheduler still reserved for it after the last reconcile."""
        self.sick = lambda pod: None
        """Gives the status of a pod that does not turn ready."""

    @property
    def now(self):
        return self.server.now

    @now.setter
    def now(self, moment):
        self.server.now = moment

    @property
    def children(self):
        return self.server.objects

    @property
    def observed(self):
        return observed.ObservedState(list(self.children), self.served)

    @property
    def status(self):
        return PipelineStatus.model_validate(self.server.status)

    @property
    def served(self):
        return self.server.status.get("revision")

    @property
    def failures(self):
        return self.status.failures

    @property
    def conditions(self):
        return {
            c.type: ConditionState(c.status == "True", c.reason, c.message) for c in self.status.conditions
        }

    @property
    def body(self):
        """The pipeline, as the API server would give it."""
        if self._spec != self.manifest["spec"]:
            self._spec, self.generation = copy.deepcopy(self.manifest["spec"]), self.generation + 1
        own = {"namespace": "default", "uid": "pipeline", "generation": self.generation}
        return self.manifest | {"metadata": own | self.manifest["metadata"], "status": self.server.status}

    @property
    def uids(self):
        return {pod.uid for pod in self.observed.pods if pod.live}

    def edit(self, **fields):
        self.manifest = self.manifest | {"spec": self.manifest["spec"] | fields}

    def reason(self, condition):
        return self.conditions[condition].reason

    def step(self):
        """Reconcile once. Return what it did to pods and gateways, such as `+thinker@a` or `-gateway`."""
        self.server.log.clear()
        asyncio.run(self._reconcile())
        return [sign + _label(body) for sign, body in self.server.log]

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)
        return self.step()

    def settle(self):
        """Reconcile until nothing changes, with pods starting and stopping between. Return the actions."""
        history = []
        for _ in range(40):
            before = self.server.writes, repr(self.children)
            history += self.step()
            self.start()
            self.finish_deleting()
            if (self.server.writes, repr(self.children)) == before:
                return history
        raise AssertionError(f"It never settles: {history}")

    def start(self):
        """Do what the kubelets and the Deployment controller would, but end no pod."""
        for pod in self.observed.pods:
            if pod.node and pod.live:
                pod.body["status"] = self.sick(pod) or READY
        for body in self.observed.of_kind("Deployment"):
            if not kube.is_terminating(body):
                self._run_gateway(body)

    def finish_deleting(self):
        down = {name for name, host in inventory_of(*self.objects).nodes.items() if not host.ready}
        for body in list(self.children):
            is_stuck = body["kind"] == "Pod" and observed.ObservedPod(body).node in down
            if kube.is_terminating(body) and not is_stuck:
                self.children.remove(body)

    def delete(self, body):
        self.server.remove(body)

    def scale(self, name, replicas):
        self.observed.find("OmniStage", name)["spec"]["replicas"] = replicas

    def restart(self):
        metadata = self.manifest["metadata"] | {"annotations": {names.RESTART: "1"}}
        self.manifest = self.manifest | {"metadata": metadata}

    def refuse(self, stage, place, message="No."):
        """As though the node had refused the stage under the spec as it is now."""
        until = kube.timestamp(self.now + node_rejections.AVOID_NODE_FOR)
        refusal = {"stage": stage, "node": place, "message": message, "until": until}
        self.server.status |= {
            "observedGeneration": self.body["metadata"]["generation"],
            "refusals": [refusal],
        }

    async def _reconcile(self):
        capacity = CapacityInformer(self.settings.table)
        for body in (*self.objects, *self.children):
            if body["kind"] in cache.READERS:
                capacity.see(body)
        scheduler = Scheduler(capacity, rank=lambda key: (0, "", 0), enqueue=lambda key: None)
        snapshot = await snapshots.read_children(self.server, self.body)
        reconcile = reconciler.PipelineReconciler(
            self.server, capacity, scheduler, self.settings, snapshot, self.memory, self.now
        )
        scheduling = asyncio.create_task(scheduler.run())
        try:
            self.result = await reconcile.run()
        finally:
            scheduling.cancel()
        key = pipeline_key(snapshot.pipeline)
        scheduler.end_reconcile(key, has_failed=False)
        self.is_waiting = scheduler.is_waiting(key)
        self.reserved = scheduler.reserved_for(key)

    def _run_gateway(self, body):
        """Its pods go to the last node that will have them, and turn ready with their revision."""
        name, template, wanted = kube.name_of(body), body["spec"]["template"], body["spec"]["replicas"]
        usable = [n.name for n in inventory_of(*self.objects).nodes.values() if n.ready and not n.cordoned]
        pods = [pod for pod in self.server.pods_of(body) if not kube.is_terminating(pod)]
        for _ in range(wanted - len(pods)):
            own = {"name": f"{name}-{self.server.created}", "generateName": name}
            spec = {"volumes": template["spec"]["volumes"]}
            pods.append(
                self.server.put({"kind": "Pod", "metadata": template["metadata"] | own, "spec": spec})
            )
        for pod in pods[wanted:]:
            self.delete(pod)
        revision = kube.label(body, names.REVISION)
        asleep = any(
            kube.label(service, wiring.ASLEEP_LABEL) for service in self.observed.of_kind("Service", revision)
        )
        for pod in (pod for pod in pods if not observed.ObservedPod(pod).ready):
            pod["spec"] |= {"nodeName": usable[-1], "containers": []} if usable else {}
            complete = asleep or self.observed.stages_ready(revision)
            pod["status"] = UNSCHEDULABLE if not usable else READY if complete else {}
        broken = self.sick(observed.ObservedPod(template | {"metadata": body["metadata"]}))
        counts = {"replicas": wanted + bool(broken), "updatedReplicas": wanted}
        body["status"] = counts | {"observedGeneration": body["metadata"]["generation"]}


def serving(gpus, **options):
    """A thinker and a voice, on one node."""
    return settled(pipeline(on=["cuda"], **options), node("a", {GPU: gpus}))


def settled(manifest, *objects):
    simulation = Simulation(manifest, *objects)
    simulation.settle()
    assert (simulation.reason("Ready"), simulation.reason("Progressing")) == ("Serving", "Complete")
    return simulation


def _label(body):
    stage, place = (kube.annotation(body, key) for key in (names.STAGE, names.NODE))
    return f"{stage}@{place}" if stage else "claim" if place else "gateway"
