"""The cluster as the plans of a dry run would leave it. The operator's scheduler makes each decision."""

import dataclasses
import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime

from omnistage_api import Json
from omnistage_operator import kube, names
from omnistage_operator.capacity import occupants, priorities, usage
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.capacity.node_amounts import NodeAmounts
from omnistage_operator.capacity.occupants import Occupant
from omnistage_operator.capacity.usage import NamespacedName
from omnistage_operator.dry_run import running_pipelines
from omnistage_operator.fleet import waiting
from omnistage_operator.observed import ObservedState
from omnistage_operator.rollout.actions import NewReplica
from omnistage_operator.rollout.effective_specs import EffectiveSpecs
from omnistage_operator.rollout.planner import Plan, Planner
from omnistage_operator.scheduling import plans, running
from omnistage_operator.scheduling.decisions import Decision
from omnistage_operator.scheduling.nominations import Displacement, Nomination, Rank, freed_by
from omnistage_operator.scheduling.running import Location
from omnistage_operator.scheduling.state import Applicant, SchedulingState
from omnistage_operator.settings import Settings
from omnistage_operator.status import scheduling

_READY_STATUS = {"conditions": [{"type": "Ready", "status": "True"}]}
# A pipeline that is not applied yet is younger than any other, whatever this machine's clock says.
_NOT_CREATED = kube.timestamp(datetime.max)


class PredictedCluster:
    """The capacity, the reservations and the pipelines of a snapshot, which each plan changes in turn."""

    def __init__(
        self, settings: Settings, inventory: Inventory, objects: Sequence[Json], now: datetime
    ) -> None:
        """`objects` has the cluster's OmniPipelines and their children, as far as they are known."""
        self.inventory = inventory
        self.now = now
        self.applied: dict[NamespacedName, Json] = {}
        self.children: dict[NamespacedName, list[Json]] = defaultdict(list)
        self.displaced: dict[NamespacedName, list[Displacement]] = defaultdict(list)
        """The moves and the evictions that were made for each pipeline."""
        self.awaited_nodes: dict[NamespacedName, set[str]] = defaultdict(set)
        """For each pipeline, the nodes on which it has waited for pods that were leaving anyway."""
        self._settings = settings
        self._state = SchedulingState(settings.defragmentation)
        self._arrivals: dict[NamespacedName, int] = defaultdict(itertools.count().__next__)
        self._uids = (f"planned-{number}" for number in itertools.count())
        self._planned: dict[NamespacedName, EffectiveSpecs] = {}
        for body in objects:
            namespace = body["metadata"].get("namespace", "default")
            if body["kind"] == "OmniPipeline":
                self.applied[namespace, names.child(kube.name_of(body))] = body
            else:
                self.children[namespace, kube.label(body, names.PIPELINE)].append(body)
        self._unread = {key for key in self.children if key in inventory.held and settings.serves(key[0])}
        """The running pipelines that the scheduler's state lacks. Most plans need none of them."""
        for entry in waiting.in_queue_order(self.applied.values(), inventory.priority_classes):
            key = entry.namespace, names.child(entry.name)
            rank = self._rank(key, {entry.body["spec"].get("priorityClassName")})
            self._state.set_nomination(key, scheduling.recorded_nomination(entry.status, rank))

    @property
    def nominations(self) -> Mapping[NamespacedName, Nomination]:
        return self._state.nominations

    def settings_for(self, namespace: str) -> Settings:
        return self._settings.for_namespace(self.inventory.admission.get(namespace))

    def name_of(self, key: NamespacedName) -> str:
        """Return a pipeline's name, which may be longer than the label in its key."""
        if key in self._planned:
            return self._planned[key].buildable[0].revision.pipeline.metadata.name
        return kube.name_of(self.applied[key]) if key in self.applied else key[1]

    def incomplete_pipelines(self) -> list[NamespacedName]:
        """Return the running pipelines of which too little is known to predict a move."""
        return [
            key
            for key, children in self.children.items()
            if self.inventory.held.get(key)
            and key not in self._planned
            and not running_pipelines.is_complete(self.applied.get(key), children)
        ]

    def decide(self, planner: Planner) -> Decision[Plan]:
        """Return the scheduler's decision for the planner's pipeline, without carrying it out."""
        key = key_of(planner)
        applicant = Applicant(key, self._rank(key, planner.specs.buildable[0].priority_classes))
        self._state.is_complete = not self._unread
        decision = plans.decide(self._state, applicant, self.inventory, planner, self.now)
        if decision.attempt.demand is None or self._state.is_complete:
            return decision
        self._read_running_pipelines()
        return self.decide(planner)

    def schedule(self, planner: Planner) -> Plan:
        """Return the pipeline's plan once the moves and the evictions are over, including any under way.

        The scheduler frees capacity for one gang at a time. Each turn removes a pod, so the loop ends.
        """
        key = key_of(planner)
        decision = self.decide(planner)
        while decision.nomination and self._carry_out(key, decision.nomination):
            decision = self.decide(planner)
        self._state.set_nomination(key, decision.nomination)
        self._state.record_backfill(decision.backfill)
        return decision.attempt.result

    def ready_objects(self, new_replicas: Sequence[NewReplica]) -> list[Json]:
        """Return the pods and the claims of the replicas, as they would be once they are ready."""
        return [
            body | {"metadata": body["metadata"] | {"uid": next(self._uids)}, "status": _READY_STATUS}
            for new_replica in new_replicas
            for body in new_replica.objects
        ]

    def start(self, plan: Plan) -> None:
        """Run the plan's replicas, beside those that it has observed, in place of the pipeline's others."""
        key = key_of(plan.planner)
        children = [*plan.observed.children, *self.ready_objects(plan.actions.new_replicas)]
        old_nodes = {reservation.node for reservation in self.inventory.held.get(key, ())}
        changes: dict[Location, Occupant | None] = {
            (node, object_id): None
            for node in old_nodes
            for object_id, occupant in self.inventory.occupants.get(node, {}).items()
            if occupant.owner == key
        }
        held = [quota for batch in plan.actions.active_batches for quota in batch.gateway_quota]
        for body in filter(usage.owning_pipeline, children):
            reservation = (
                usage.pod_reservation(body) if body["kind"] == "Pod" else usage.claim_reservation(body)
            )
            if reservation and reservation.node:
                held.append(reservation)
                changes[reservation.node, occupants.object_id(body)] = occupants.read_occupant(
                    body, reservation
                )
        self.inventory = _with_occupants(self.inventory.with_reservations(key, held), changes)
        self.children[key] = children
        self._planned[key] = EffectiveSpecs([plan.desired])
        self._unread.add(key)

    def _rank(self, key: NamespacedName, class_names: set[str | None]) -> Rank:
        metadata = self.applied.get(key, {}).get("metadata", {})
        priority = min(priorities.find(self.inventory.priority_classes, name).value for name in class_names)
        return -priority, str(metadata.get("creationTimestamp", _NOT_CREATED)), self._arrivals[key]

    def _read_running_pipelines(self) -> None:
        for key in self._unread:
            settings = self.settings_for(key[0])
            children = self.children[key]
            if specs := self._planned.get(key):
                observed = ObservedState(children, specs.buildable[0].revision.id)
                plan = Planner(specs, settings, observed, self.now).plan(self.inventory)
                self._state.set_pipeline(key, plans.running_pipeline(plan, preemption=None), self.now)
            elif pipeline := running_pipelines.rebuild(
                self.applied.get(key), children, settings, self.inventory, self.now
            ):
                self._state.set_pipeline(key, pipeline, self.now)
        self._unread = set()

    def _carry_out(self, key: NamespacedName, nomination: Nomination) -> bool:
        """Remove the nomination's victims, and the other pipelines' pods that are leaving anyway.

        Return False, and change nothing, if no pod would leave the nomination's nodes.
        """
        leaving = self._state.leaving(self.inventory, [nomination], self.now)
        gone = running.occupants_at(list(leaving), self.inventory)
        gone = {location: occupant for location, occupant in gone.items() if occupant.owner != key}
        leaving_anyway = gone.keys() - freed_by(nomination.displacements).keys()
        awaited_nodes = {node for node, _ in leaving_anyway} & nomination.nodes
        if not nomination.displacements and not awaited_nodes:
            return False
        self.awaited_nodes[key] |= awaited_nodes
        for (_, object_id), occupant in gone.items():
            self._release(occupant)
            if occupant.owner:
                children = self.children[occupant.owner]
                children[:] = [body for body in children if occupants.object_id(body) != object_id]
        self.inventory = _with_occupants(self.inventory, dict.fromkeys(gone))
        for move in nomination.displacements:
            if move.pipeline and move.kind == "Move":
                self.inventory = self.inventory.with_added_reservations(move.pipeline, move.destination)
                self._state.move_times[next(self._uids)] = self.now
        self.displaced[key] += nomination.displacements
        if nomination.displacements:
            self._state.set_nomination(key, None)
        return True

    def _release(self, occupant: Occupant) -> None:
        held = list(self.inventory.held.get(occupant.owner, ())) if occupant.owner else []
        if occupant.owner and occupant.reservation in held:
            held.remove(occupant.reservation)
            self.inventory = self.inventory.with_reservations(occupant.owner, held)
        else:
            self.inventory = self.inventory.plus([occupant.reservation])


def key_of(planner: Planner) -> NamespacedName:
    revision = planner.specs.buildable[0].revision
    return revision.pipeline.metadata.namespace, revision.name()


def _with_occupants(inventory: Inventory, changes: Mapping[Location, Occupant | None]) -> Inventory:
    """Return the inventory with these occupants. None removes one. The free capacity stays as it is.

    `used_by_priority` only narrows the search for victims, so it may go on counting a removed occupant.
    """
    used_by_priority = dict(inventory.used_by_priority)
    changed: dict[str, dict[occupants.ObjectId, Occupant]] = {}
    for (node, object_id), occupant in changes.items():
        if node not in inventory.nodes:
            continue
        on_node = changed.setdefault(node, dict(inventory.occupants.get(node, {})))
        if occupant:
            on_node[object_id] = occupant
            is_pod = object_id[0] == "Pod"
            priority = priorities.PodPriority(occupant.priority, occupant.priority_class) if is_pod else None
            used = used_by_priority.get(priority) or NodeAmounts.of(inventory.index.numbering, {})
            total = Counter(used[node]) + Counter(occupant.reservation.amounts)
            used_by_priority[priority] = used.updated({node: total})
        else:
            del on_node[object_id]
    return dataclasses.replace(
        inventory, occupants={**inventory.occupants, **changed}, used_by_priority=used_by_priority
    )
