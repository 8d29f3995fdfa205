"""A cluster in memory on virtual time, in which the whole controller runs many pipelines.

It adds to `FakeApiServer` what the other components of Kubernetes do: graceful deletion, garbage collection,
binding and preemption by kube-scheduler, the kubelets, and the Deployment controller. It counts only GPUs.
"""

import asyncio
import collections
import contextlib
import functools
import logging.handlers
import sys
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from unittest import mock

from omnistage_api.contract.load import StageLoad
from omnistage_operator import kube, names
from omnistage_operator.controller import load_scraper
from omnistage_operator.controller.api_client import ApiError
from omnistage_operator.observed import ObservedPod
from omnistage_operator.settings import Settings
from tests.support.objects import GPU, cells, node, pipeline
from tests.support.operator import virtual_time
from tests.support.operator.fake_api_server import FakeApiServer, running_controller

START_SECONDS = 4
DRAIN_SECONDS = 6
PRIORITIES = {"low": -10, "medium": 10, "high": 100, "patient": 100}
"""The cluster's PriorityClasses. `patient` has `preemptionPolicy: Never`."""

_EPOCH = datetime(2030, 1, 1, tzinfo=UTC)
_GATEWAY_NODE = "system"
_QUIET_SECONDS = 15
_MAX_SETTLE_SECONDS = 600
_MAX_REQUESTS_AT_ONCE = 2000


def gpu_node(name, gpus, resource=GPU):
    return node(name, {resource: gpus, "cpu": 256, "memory": "2Ti"})


def gang(name, *gpus, priority=None, replicas=1, namespace="default", on=("cuda",), **placement):
    """Return a pipeline with a stage of so many devices for each number."""
    sizing = {
        index: {"tensor_parallel_size": size, "num_replicas": replicas} for index, size in enumerate(gpus)
    }
    manifest = pipeline(
        name, len(gpus), sizing, on=on, **({"priorityClassName": priority} if priority else {})
    )
    manifest["metadata"]["namespace"] = namespace
    manifest["spec"]["placement"] |= placement
    return manifest


def cell(name):
    """Return a vLLM-Omni pipeline whose cell has two pods of one GPU."""
    return cells(placement={"accelerators": [{"platform": "cuda"}]}) | {"metadata": {"name": name}}


def on_virtual_time(test):
    """Make a plain test of an async one, which then runs on virtual time, with the operator's clock too."""

    @functools.wraps(test)
    def run(*arguments, **options):
        with contextlib.ExitStack() as patches:
            for name, module in list(sys.modules.items()):
                if name.startswith("omnistage_operator.controller.") and hasattr(module, "datetime"):
                    patches.enter_context(mock.patch.object(module, "datetime", _VirtualDatetime))
            virtual_time.run(test(*arguments, **options))

    return run


class _VirtualDatetime(datetime):
    @classmethod
    def now(cls, tz=None):
        return _EPOCH + timedelta(seconds=virtual_time.now())


class PodChange(NamedTuple):
    """One step in the life of a stage pod or of a foreign pod."""

    action: str
    """`created`, `ready`, `deleted`, `evicted` by kube-scheduler, or `gone`."""
    owner: str
    """The name of the pod's pipeline, or the name of a foreign pod."""
    node: str
    seconds: float
    was_ready: bool


class FakeCluster(FakeApiServer):
    """Runs the operator inside `async with`. Pipelines are found by name, in whichever namespace.

    On leaving, it fails if the operator has given a GPU to two pods, has spun, or has logged an exception.
    """

    def __init__(self, *objects, **values):
        """Keywords are Helm values."""
        self.history = []
        self.events = []
        self.never_ready = lambda pod: False
        self.rejection = lambda pod: None
        """Stands for admission: it gives the reason for rejecting a pod."""
        self.retained = lambda pod: 0
        """Gives the retained work that a stage pod reports."""
        self.drain_seconds = DRAIN_SECONDS
        self.writes = 0
        """The operator's writes so far, apart from events, which nothing reads."""
        self.kill_before_write = None
        self.election_seconds = 1
        self.watch_seconds = {}
        """By kind, how late the leader's watch is."""
        self._settings = Settings.model_validate(values)
        self._faults = []
        self._requests_by_time = collections.Counter()
        self._killed = asyncio.Event()
        self._changed_at = 0
        self._log = logging.handlers.BufferingHandler(sys.maxsize)
        self._contexts = contextlib.AsyncExitStack()
        super().__init__(node(_GATEWAY_NODE), *map(_priority_class, PRIORITIES), *objects)

    async def __aenter__(self):
        self._contexts.enter_context(mock.patch.object(load_scraper, "ask", self._report_loads))
        logger = logging.getLogger("omnistage_operator")
        logger.addHandler(self._log)
        self._contexts.callback(logger.removeHandler, self._log)
        for loop in (self._lead(), self._run_components()):
            self._contexts.push_async_callback(_cancel, asyncio.create_task(loop))
        return self

    async def __aexit__(self, *_):
        await self._contexts.aclose()
        assert not self._faults
        assert not [self._log.format(record) for record in self._log.buffer if record.exc_info]

    # What a test does.

    async def apply(self, *bodies):
        """Create the objects a second apart, and settle."""
        for body in bodies:
            self.put(body)
            await asyncio.sleep(1)
        await self.settle()

    async def apply_on(self, node_name, *bodies):
        """Start pipelines on one node, by cordoning the others meanwhile."""
        others = [kube.name_of(body) for body in self._all("Node") if kube.name_of(body) != node_name]
        # With a NoSchedule taint in place of a cordon, the pods on those nodes stay.
        for taints in ([{"key": "test", "effect": "NoSchedule"}], []):
            for name in others:
                self.update(self.objects["Node", "", name], {"spec": {"taints": taints}})
            await self.apply(*(bodies if taints else ()))
        assert all(set(self.nodes_of(kube.name_of(body))) == {node_name} for body in bodies)

    def edit(self, name, **spec):
        stored = self.pipeline(name)
        self.update(stored, {"spec": stored["spec"] | spec})

    def scale(self, name, replicas):
        for stage in self._all("OmniStage"):
            if kube.label(stage, names.PIPELINE) == name:
                self.update(stage, {"spec": stage["spec"] | {"replicas": replicas}})

    def delete(self, name):
        """Delete a pipeline, with its children."""
        self._delete(self.pipeline(name), {})

    def lose_node(self, name):
        stored = self.objects["Node", "", name]
        not_ready = {"type": "Ready", "status": "Unknown", "lastTransitionTime": _timestamp()}
        self.update(stored, {"status": stored["status"] | {"conditions": [not_ready]}})

    def kill_leader(self):
        self._killed.set()

    async def settle(self):
        """Wait until no object has changed for a while."""
        began = virtual_time.now()
        await asyncio.sleep(1)
        while virtual_time.now() - self._changed_at < _QUIET_SECONDS or self._killed.is_set():
            assert virtual_time.now() - began < _MAX_SETTLE_SECONDS, f"It never rests: {self.history[-20:]}"
            await asyncio.sleep(1)

    async def until(self, condition, seconds=120):
        deadline = virtual_time.now() + seconds
        while not (result := condition()):
            assert virtual_time.now() < deadline, f"Still waiting after {seconds} s: {self.history[-20:]}"
            await asyncio.sleep(0.25)
        return result

    # What a test reads.

    def pipeline(self, name):
        return next(body for body in self._all("OmniPipeline") if kube.name_of(body) == name)

    def status(self, name):
        return self.pipeline(name).get("status", {})

    def reason(self, pipeline, condition):
        return kube.condition(self.pipeline(pipeline), condition).get("reason")

    def stage_pods(self, pipeline):
        return [pod for pod in super().stage_pods(pipeline) if not _is_gateway(pod)]

    def nodes_of(self, name):
        """Return the node of each of a pipeline's stage pods that is not terminating."""
        return sorted(pod.node for pod in map(ObservedPod, self.stage_pods(name)) if pod.live)

    def serving(self):
        found = map(kube.name_of, self._all("OmniPipeline"))
        return {name for name in found if self.reason(name, "Ready") == "Serving"}

    def changes(self, *actions):
        """Return the history of these actions, each as in `deleted demo@a`."""
        return [f"{action} {owner}@{place}" for action, owner, place, *_ in self.history if action in actions]

    # The API server.

    def put(self, body):
        self._changed_at = virtual_time.now()
        return super().put(body | {"metadata": {"creationTimestamp": _timestamp()} | body["metadata"]})

    async def respond(self, method, path, query, body):
        self._requests_by_time[virtual_time.now()] += 1
        if self._requests_by_time[virtual_time.now()] == _MAX_REQUESTS_AT_ONCE:
            # Otherwise virtual time would never advance.
            self._faults.append(f"The operator spins: {self.requests[-20:]}")
            self.kill_leader()
        if method != "GET" and "dryRun" not in query and not path.endswith("/events"):
            if self.writes == self.kill_before_write:
                self.kill_before_write = None
                self.kill_leader()
            self.writes += not self._killed.is_set()
        if self._killed.is_set():
            await asyncio.Future()
        return await super().respond(method, path, query, body)

    def _create(self, body, is_dry_run):
        if body["kind"] == "Event":
            self.events.append(body)
        if body["kind"] == "Pod" and (reason := self.rejection(body)):
            raise ApiError(reason, 403)
        key = body["kind"], body["metadata"]["namespace"], kube.name_of(body)
        if body["kind"] != "Pod" or is_dry_run or key in self.objects:
            return super()._create(body, is_dry_run)
        pod = self.put(body | {"spec": body["spec"] | {"priority": _priority(body)}, "status": {}})
        self._record("created", pod)
        self._check_booking(ObservedPod(pod))
        return pod

    def _check_booking(self, new):
        """A pod may count on the GPUs of the replicas that it replaces, and of pods that it can evict."""
        taken = 0
        for pod in map(ObservedPod, self._all("Pod")):
            is_replaced = _owner(pod.body) == _owner(new.body) and pod.terminating
            is_replaced |= pod.uid in kube.annotation(new.body, names.REPLACES).split()
            is_evictable = not pod.revision and _priority(pod.body) < _priority(new.body)
            is_idle = pod.ended or kube.annotation(pod.body, names.UNRESERVED)
            if pod.node == new.node and not is_idle and not is_replaced and not is_evictable:
                taken += _gpus(pod.body)
        if new.node and taken > self._capacity(new.node):
            self._faults.append(f"{new.name} makes {taken} GPUs on {new.node}: {self.history}")

    def _delete(self, stored, options, action="deleted"):
        is_graceful = stored["kind"] in ("Pod", "Deployment") and options.get("gracePeriodSeconds") != 0
        if not is_graceful:
            self._remove(stored)
        elif not kube.is_terminating(stored):
            self.update(stored, {"metadata": {"deletionTimestamp": _timestamp(self.drain_seconds)}})
            self._record(action, stored)
        for child in list(self.objects.values()):
            if kube.is_owned(child, stored):
                self._delete(child, {})

    def _remove(self, stored):
        self._changed_at = virtual_time.now()
        self._record("gone", stored)
        super()._delete(stored, {})

    # The other components.

    async def _lead(self):
        while True:
            async with running_controller(self, self._settings):
                self.listener = _delayed(self.listener, self.watch_seconds)
                await self._killed.wait()
            await asyncio.sleep(self.election_seconds)
            self._changed_at = virtual_time.now()
            self._killed.clear()

    async def _run_components(self):
        while True:
            await asyncio.sleep(1)
            for body in (*self._all("Pod"), *self._all("Deployment")):
                if kube.is_terminating(body) and body["metadata"]["deletionTimestamp"] <= _timestamp():
                    self._remove(body)
            for deployment in self._all("Deployment"):
                if not kube.is_terminating(deployment):
                    self._run_gateway(deployment)
            for pod in sorted(self._all("Pod"), key=_priority, reverse=True):
                if not kube.is_terminating(pod) and not pod["spec"].get("nodeName"):
                    self._bind(pod)
            for pod in self._all("Pod"):
                self._start(pod)

    def _run_gateway(self, deployment):
        """Give a Deployment one pod at a time, until it has its replicas."""
        metadata = deployment["metadata"]
        wanted = deployment["spec"]["replicas"]
        pods = [pod for pod in self._all("Pod") if kube.is_owned(pod, deployment) and ObservedPod(pod).live]
        if len(pods) < wanted:
            template = deployment["spec"]["template"]
            own = {
                "name": f"{metadata['name']}-{next(self._versions)}",
                "namespace": metadata["namespace"],
                "ownerReferences": [{"kind": "Deployment", "uid": metadata["uid"], "controller": True}],
            }
            self.put(template | {"kind": "Pod", "metadata": template["metadata"] | own, "status": {}})
        for pod in pods[wanted:]:
            self._delete(pod, {})
        status = {"replicas": wanted, "updatedReplicas": wanted, "observedGeneration": metadata["generation"]}
        if deployment.get("status") != status:
            self.update(deployment, {"status": status})

    def _bind(self, pod):
        """Bind a pod to the node that it is pinned to, or evict pods of lower priority there."""
        node_name = _GATEWAY_NODE if _is_gateway(pod) else kube.annotation(pod, names.NODE)
        if ("Node", "", node_name) not in self.objects or pod["spec"].get("schedulingGates"):
            return
        bound = [other for other in self._all("Pod") if other["spec"].get("nodeName") == node_name]
        bound = [other for other in bound if _gpus(other) and not ObservedPod(other).ended]
        lacking = _gpus(pod) + sum(map(_gpus, bound)) - self._capacity(node_name)
        if lacking <= 0:
            scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": _timestamp()}
            status = {"phase": "Pending", "conditions": [scheduled]}
            self.put(pod | {"spec": pod["spec"] | {"nodeName": node_name}, "status": status})
            return
        lower = sorted((other for other in bound if _priority(other) < _priority(pod)), key=_priority)
        may_preempt = pod["spec"].get("priorityClassName") != "patient" and sum(map(_gpus, lower)) >= lacking
        status = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
        if may_preempt:
            status["nominatedNodeName"] = node_name
        if may_preempt and not any(map(kube.is_terminating, lower)):
            for victim in lower:
                if lacking > 0:
                    self._delete(victim, {}, "evicted")
                lacking -= _gpus(victim)
        if pod["status"] != status:
            self.put(pod | {"status": status})

    def _start(self, pod):
        scheduled = kube.condition(pod, "PodScheduled")
        is_loading = pod["status"].get("phase") == "Pending" and not kube.is_terminating(pod)
        if not is_loading or scheduled["lastTransitionTime"] > _timestamp(-START_SECONDS):
            return
        if self._has_all_members(pod) and not self.never_ready(ObservedPod(pod)):
            conditions = [scheduled, {"type": "Ready", "status": "True", "lastTransitionTime": _timestamp()}]
            self.put(pod | {"status": {"phase": "Running", "conditions": conditions}})
            self._record("ready", pod)

    def _has_all_members(self, pod):
        """A cell's pods turn ready only together."""
        replica = kube.annotation(pod, names.REPLICA)
        members = sum(kube.annotation(other, names.REPLICA) == replica for other in self._all("Pod"))
        return members >= int(kube.annotation(pod, names.MEMBERS) or 1)

    async def _report_loads(self, session, targets, kind):
        pods = {pod.uid: pod for pod in map(ObservedPod, self._all("Pod"))}
        idle = StageLoad(seconds=1, open=0, admitted=0, refused=0, busy_seconds=0, queue_seconds=0)
        loads = dict.fromkeys(targets, "does not respond")
        for target in targets:
            if pod := pods.get(target.instance[0]):
                loads[target] = idle.model_copy(update={"retained": self.retained(pod)})
        return loads

    def _all(self, kind):
        return [body for key, body in self.objects.items() if key[0] == kind]

    def _capacity(self, node_name):
        return int(self.objects["Node", "", node_name]["status"]["allocatable"].get(GPU, 0))

    def _record(self, action, body):
        if body["kind"] == "Pod" and not _is_gateway(body):
            pod = ObservedPod(body)
            self.history.append(PodChange(action, _owner(body), pod.node, virtual_time.now(), pod.ready))


async def _cancel(task):
    """Cancel a task, and raise its exception if it has failed before."""
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task


def _delayed(listener, seconds_by_kind):
    """Return a listener that passes on each kind's events late, and in order."""
    queues = collections.defaultdict(collections.deque)

    def delay(body, gone):
        queue = queues[body["kind"]]
        queue.append((body, gone))
        seconds = seconds_by_kind.get(body["kind"], 0)
        asyncio.get_running_loop().call_later(seconds, lambda: listener(*queue.popleft()))

    return delay


def _priority_class(name):
    policy = "Never" if name == "patient" else "PreemptLowerPriority"
    fields = {"value": PRIORITIES[name], "preemptionPolicy": policy}
    return {"kind": "PriorityClass", "metadata": {"name": name}} | fields


def _timestamp(seconds_ahead=0):
    return kube.timestamp(_VirtualDatetime.now() + timedelta(seconds=seconds_ahead))


def _is_gateway(pod):
    return kube.label(pod, names.COMPONENT) == "gateway"


def _owner(pod):
    return kube.label(pod, names.PIPELINE) or kube.name_of(pod)


def _priority(pod):
    return PRIORITIES.get(pod["spec"].get("priorityClassName"), 0)


def _gpus(pod):
    limits = (container.get("resources", {}).get("limits", {}) for container in pod["spec"]["containers"])
    return sum(int(limit.get(GPU, 0)) for limit in limits)
