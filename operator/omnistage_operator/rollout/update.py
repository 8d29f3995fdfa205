"""The rolling update: the next step from the existing replicas toward the desired state.

- Gang scheduling: a revision that is not in service gets a first replica for every role, or none at all.
- Surge: a new replica starts beside the one that it replaces. Old replicas are deleted first only if the new
  replica does not fit. It is then pinned to their node at once, so that no other pipeline takes the device in
  between.
- A stage's last ready replica is a victim only under `whenNoRoom: Replace`.
- A rollout never moves a stage to a vendor that the manifest does not list. Other new replicas try the vendor
  in use first, and take another only if they would otherwise not fit.
- A replica on a cordoned or a lost node is replaced like an outdated one.
"""

from collections import defaultdict
from collections.abc import Sequence, Set
from typing import NamedTuple

from omnistage_operator import issues
from omnistage_operator.capacity import quotas
from omnistage_operator.capacity.usage import Reservation
from omnistage_operator.desired.roles import Role
from omnistage_operator.desired.states import DesiredState
from omnistage_operator.desired.units import PlacementUnit
from omnistage_operator.manifests import gateway
from omnistage_operator.observed import ObservedReplica
from omnistage_operator.placement import step_budget
from omnistage_operator.rollout import victim_selection
from omnistage_operator.rollout.actions import ReplicaBatch
from omnistage_operator.rollout.builder import ActionsBuilder
from omnistage_operator.rollout.effective_specs import EffectiveSpecs
from omnistage_operator.rollout.role_replicas import RoleReplicas


class _Request(NamedTuple):
    """A request to place one new replica of each of some roles."""

    roles: list[Role]
    possible_victims: Sequence[ObservedReplica]
    is_first: bool
    """Whether the roles have no replica yet."""
    gateway_quota: Sequence[Reservation] = ()


class RollingUpdate:
    """Adds to a builder the actions that bring a pipeline closer to one desired state."""

    def __init__(self, desired: DesiredState, specs: EffectiveSpecs, builder: ActionsBuilder) -> None:
        self.desired = desired
        self.builder = builder
        self.actions = builder.actions
        self._specs = specs
        self._observed = builder.observed
        self._revision_id = desired.revision.id

    @property
    def in_service(self) -> bool:
        """Whether the desired revision has served, and has not been suspended or preempted since."""
        observed = self._observed
        if observed.served_revision != self._revision_id or self._specs.is_preempted:
            return False
        if observed.has_active_gateway(self._revision_id):
            return True
        return any(replica.live and replica.revision == self._revision_id for replica in observed.replicas)

    def delete_surplus(self) -> None:
        """Delete the replicas that were scaled down, or whose replacements are ready."""
        for role in self.desired.roles:
            self.actions.delete |= self._replicas_of(role).surplus()

    def place_first_replicas(self) -> None:
        """Plan a first replica for each role that has none.

        Either all of those replicas are planned, or none.
        """
        missing = [role for role in self.desired.roles if self._replicas_of(role).is_empty]
        if not missing:
            return
        gateway_quota = self._gateway_quota()
        request = _Request(missing, self._other_revisions(), is_first=True, gateway_quota=gateway_quota)
        batch = self._place(request)
        if batch:
            partial_gang = None if self.in_service else self.surviving_replicas()
            self.actions.batches.append(batch._replace(partial_gang=partial_gang))
        elif not self.in_service:
            self.actions.placed = False
            keep_vendor = self._must_keep_vendor(missing)
            self.builder.record_no_capacity(
                missing, are_first=True, gateway_quota=gateway_quota, keep_vendor=keep_vendor
            )

    def place_further_replicas(self) -> None:
        """Bring each role up to its replica count, as far as the replicas fit."""
        if not self.actions.placed:
            return
        for role in self.desired.roles:
            self._scale_up(role)

    def surviving_replicas(self) -> list[ObservedReplica]:
        """Return the desired revision's replicas that have nodes, and that the actions so far leave alone."""
        surviving = self.builder.surviving_replicas()
        return [replica for replica in surviving if replica.revision == self._revision_id]

    def missing_count(self, role: Role, at_most: int) -> int:
        """Return how many more replicas the role needs, with its wanted count limited to `at_most`.

        An outdated replica counts as a replica that the role has.
        """
        replicas = self._replicas_of(role)
        return max(0, min(at_most, replicas.wanted) - replicas.count - len(replicas.outdated))

    def _scale_up(self, role: Role) -> None:
        replicas = self._replicas_of(role)
        while replicas.count < replicas.wanted:
            batch = self._place(_Request([role], self._possible_victims(replicas), is_first=False))
            if not batch:
                self._record_unplaced(role, replicas)
                return
            self.actions.batches.append(batch)
            replicas = self._replicas_of(role)

    def _possible_victims(self, replicas: RoleReplicas) -> list[ObservedReplica]:
        """Return the replicas that may be deleted for a further replica of a role.

        Replicas that may still serve are included only while none of the role's new replicas is starting.
        """
        old = self._other_revisions()
        if replicas.is_starting:
            return [*replicas.unusable, *filter(self._is_retiring, old)]
        return [*replicas.unusable, *old, *replicas.outdated]

    def _record_unplaced(self, role: Role, replicas: RoleReplicas) -> None:
        # Old replicas free their capacity later: when a new one is ready, or when the revision takes over.
        capacity_is_coming = self._other_revisions() or (replicas.is_starting and replicas.outdated)
        if not capacity_is_coming:
            keep_vendor = self._must_keep_vendor([role])
            self.builder.record_no_capacity([role], are_first=not replicas.is_placed, keep_vendor=keep_vendor)
        if not replicas.is_placed:
            self.actions.placed = False

    def _place(self, request: _Request) -> ReplicaBatch | None:
        """Return the batch for a request, or None. A search that reaches the step limit picks no victim."""
        choices = self.builder.unit_choices(request.roles, self._must_keep_vendor(request.roles))
        try:
            for units in choices:
                batch = self._place_by_surge(request, units) or self._place_over_victims(request, units)
                if batch:
                    return batch
        except step_budget.StepLimitError:
            self.builder.record_step_limit(request.roles)
        return None

    def _place_by_surge(self, request: _Request, units: Sequence[PlacementUnit]) -> ReplicaBatch | None:
        """Place in the capacity that is free, or else in what is free once the deleted pods have drained."""
        batch = self._place_beside(request, units, self._observed.replicas)
        surviving = self.builder.surviving_replicas()
        if not batch and surviving != self._observed.replicas:
            batch = self._place_beside(request, units, surviving)
        return batch

    def _place_over_victims(self, request: _Request, units: Sequence[PlacementUnit]) -> ReplicaBatch | None:
        """Place in the capacity of old replicas, which are deleted for that."""
        surviving = self.builder.surviving_replicas()

        def fits_without(victims: Set[ObservedReplica]) -> bool:
            beside = [replica for replica in surviving if replica not in victims]
            return self.builder.fits(units, beside, request.gateway_quota)

        selection = victim_selection.select_victims(
            self._most_useful_first(request), self._protected_by_role(surviving, request), fits_without
        )
        if not selection:
            return None
        stops_other_revision = any(replica.revision != self._revision_id for replica in selection.stopped)
        if stops_other_revision and not request.is_first:
            # The old revision's last replicas are deleted when it retires, after its gateway has drained.
            return None
        if selection.stopped and not self._specs.allows_downtime:
            stages = [replica.parts[0].stage for replica in selection.stopped]
            self.actions.blocked = issues.waiting_for_capacity(stages)
            return None
        beside = [replica for replica in surviving if replica not in selection.victims]
        batch = self._place_beside(request, units, beside)
        if selection.stopped:
            self.actions.causes_downtime = True
        if not batch:
            return None
        if any(map(self._serves_draining_gateway, selection.victims)):
            return batch._replace(deferred=True)
        return batch._replace(replaces=selection.victims)

    def _place_beside(
        self, request: _Request, units: Sequence[PlacementUnit], beside: Sequence[ObservedReplica]
    ) -> ReplicaBatch | None:
        return self.builder.place(self.desired.revision, request.roles, units, beside, request.gateway_quota)

    def _most_useful_first(self, request: _Request) -> list[ObservedReplica]:
        """Return the possible victims, with those that are most worth keeping first.

        Serving replicas come first. Ties go to the replicas whose revision is not retiring, and then to the
        oldest.
        """
        victims = list(dict.fromkeys(request.possible_victims))
        rejected_stages = {stage for stage, _ in self.builder.rejections}
        if any(unit.name in rejected_stages for role in request.roles for unit in role.units):
            # The next node may reject the pod too, so no serving replica is deleted for the attempt.
            victims = [replica for replica in victims if not self._is_serving(replica)]
        return sorted(
            victims,
            key=lambda replica: (
                not self._is_serving(replica),
                self._is_retiring(replica),
                replica.creation_order,
            ),
        )

    def _protected_by_role(
        self, surviving: list[ObservedReplica], request: _Request
    ) -> list[list[ObservedReplica]]:
        """Return a group of replicas for each role of each revision.

        One replica of each group should be kept. A group is the role's serving replicas. When a further
        replica is placed, the revision that is being replaced keeps one replica of a role even if none is
        ready.
        """
        by_role: dict[tuple[str, str], list[ObservedReplica]] = defaultdict(list)
        for replica in sorted(surviving, key=lambda replica: replica.creation_order):
            by_role[replica.revision, replica.owner].append(replica)
        groups = []
        for (revision_id, _), replicas in by_role.items():
            serving = [replica for replica in replicas if self._is_serving(replica)]
            is_being_replaced = revision_id == self._observed.served_revision != self._revision_id
            if serving:
                groups.append(serving)
            elif is_being_replaced and not request.is_first:
                groups.append(replicas)
        return groups

    def _replicas_of(self, role: Role) -> RoleReplicas:
        own = [
            replica for replica in self.builder.surviving_replicas() if self.desired.belongs_to(replica, role)
        ]
        wanted = self.desired.replica_count(role)
        return RoleReplicas.classify(own, wanted, self.desired, role, self.builder, self._specs.last_good)

    def _other_revisions(self) -> list[ObservedReplica]:
        """Return the surviving replicas of all revisions but the desired one."""
        surviving = self.builder.surviving_replicas()
        return [replica for replica in surviving if replica.revision != self._revision_id]

    def _must_keep_vendor(self, roles: list[Role]) -> bool:
        """Return whether the roles' new replicas must stay on the vendors in use.

        They must in an edit or a rollback. After a lost replica or a scale-up, they may use another vendor.
        """
        if self._specs.is_rolling_out and not self.desired.unverified.isdisjoint(roles):
            return True
        return bool(self._other_revisions()) or any(self._replicas_of(role).outdated for role in roles)

    def _is_serving(self, replica: ObservedReplica) -> bool:
        if self._is_retiring(replica) or not self.builder.node_health.is_up(replica):
            return False
        is_served_revision = replica.revision == self._observed.served_revision
        return is_served_revision or self._observed.has_active_gateway(replica.revision)

    def _is_retiring(self, replica: ObservedReplica) -> bool:
        """Return whether the replica's revision is neither the desired one nor the one that last served."""
        return replica.revision not in (self._revision_id, self._observed.served_revision)

    def _serves_draining_gateway(self, replica: ObservedReplica) -> bool:
        return self._is_retiring(replica) and self._observed.has_active_gateway(replica.revision)

    def _gateway_quota(self) -> list[Reservation]:
        """Return the quota that the revision's first gateway pod will need, unless it has a gateway."""
        revision = self.desired.revision
        if self._observed.of_kind("Deployment", revision.id):
            return []
        pod_spec = gateway.pod_template(revision).pod["spec"]
        charge = quotas.pod_charge(revision.pipeline.metadata.namespace, pod_spec)
        return [Reservation(node="", amounts={}, charge=charge)]
