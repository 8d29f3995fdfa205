"""The desired state of a pipeline: a revision, and an OmniStage with a replica count for each role."""

from collections.abc import Mapping, Set
from typing import NamedTuple

from omnistage_api import API_VERSION, Json
from omnistage_api.resolved import resolve
from omnistage_api.v1alpha1 import status
from omnistage_api.v1alpha1.pipeline import OmniPipeline
from omnistage_operator import kube, names, revisions
from omnistage_operator.desired import layouts, roles
from omnistage_operator.desired.layouts import PodGrouping
from omnistage_operator.desired.roles import Role
from omnistage_operator.desired.units import PlacementUnit
from omnistage_operator.observed import ObservedReplica, ObservedState
from omnistage_operator.podspec import common
from omnistage_operator.revisions import Revision
from omnistage_operator.settings import Settings

# The longest time that the progress deadline allows for pulling an image, which the startup probe does not
# count.
_MAX_PULL_SECONDS = 600


class DesiredState(NamedTuple):
    """The revision and the replica counts for one candidate grouping of a spec's stages into pods."""

    revision: Revision
    omni_stages: Mapping[Role, Json]
    """Each role's OmniStage, as it should be written."""
    unverified: Set[Role] = frozenset()
    """The roles that have not yet served with this spec. A rollout must start a replica of each."""

    @property
    def roles(self) -> list[Role]:
        return list(self.omni_stages)

    @property
    def units(self) -> list[PlacementUnit]:
        """The units of one replica of each role."""
        return [unit for role in self.omni_stages for unit in role.units]

    @property
    def priority_classes(self) -> set[str | None]:
        """The names of its stage pods' PriorityClasses. A pod template may set another than the spec's."""
        options = (option for unit in self.units for option in unit.options)
        of_pods = {pod["spec"].get("priorityClassName") for option in options for pod in option.pods}
        return of_pods or {self.revision.pipeline.spec.priority_class_name}

    @property
    def deadline_seconds(self) -> int:
        """The progress deadline: how long a new replica may take to become ready."""
        spec = self.revision.pipeline.spec
        if spec.rollout.deadline_seconds:
            return spec.rollout.deadline_seconds
        # Pods that share a ResourceClaim start one after another.
        sequential_pods = max((len(option.pods) for unit in self.units for option in unit.options), default=1)
        pull_seconds = min(spec.startup_timeout_seconds, _MAX_PULL_SECONDS)
        return sequential_pods * spec.startup_timeout_seconds + pull_seconds

    def replica_count(self, role: Role) -> int:
        """Return how many replicas the role should have.

        A role that was scaled to zero gets one replica during a rollout, to show that the change works.
        """
        omni_stage = self.omni_stages[role]
        if kube.is_terminating(omni_stage):
            return 0
        minimum = 1 if role.can_scale_to_zero and role in self.unverified else 0
        return max(int(omni_stage["spec"]["replicas"]), minimum)

    def belongs_to(self, replica: ObservedReplica, role: Role) -> bool:
        """Return whether the replica is one of the role's in this revision, up to date or not."""
        return replica.revision == self.revision.id and replica.owner == self.revision.name(role.name)

    def is_current(self, replica: ObservedReplica, role: Role) -> bool:
        """Return whether the replica is one of the role's, and all of its parts are up to date."""
        if not self.belongs_to(replica, role):
            return False
        return len(role.current_parts(replica)) == len(role.units) == len(replica.parts)

    def matches(self, replica: ObservedReplica) -> bool:
        """Return whether the replica is an up-to-date one of any role."""
        return self.role_of(replica) is not None

    def role_of(self, replica: ObservedReplica) -> Role | None:
        """Return the role that the replica is an up-to-date one of, if there is one."""
        return next((role for role in self.omni_stages if self.is_current(replica, role)), None)

    def stages_ready(self, observed: ObservedState) -> bool:
        """Return whether each stage of the revision has a ready replica, or does not need one.

        Once the revision has served, a stage that can scale to zero needs no ready replica.
        """
        return observed.stages_ready(self.revision.id, self.sleeping_stage_ids(observed))

    def sleeping_stage_ids(self, observed: ObservedState) -> list[int]:
        """Return the ids of the stages of `sleeping_roles`."""
        return [stage_id for role in self.sleeping_roles(observed) for stage_id in role.stage_ids]

    def sleeping_roles(self, observed: ObservedState) -> list[Role]:
        """Return the roles that can scale to zero and have no ready replica.

        Such a role is at zero, is starting from zero, or has only failed replicas. The list is empty unless
        this is the revision that last served.
        """
        if self.revision.id != observed.served_revision:
            return []
        ready = [replica for replica in observed.replicas if replica.ready]
        scalable = (role for role in self.omni_stages if role.can_scale_to_zero)
        return [role for role in scalable if not any(self.belongs_to(replica, role) for replica in ready)]


def for_pipeline(pipeline: OmniPipeline, settings: Settings, observed: ObservedState) -> list[DesiredState]:
    """Return a desired state for each layout of the pipeline, best first.

    A layout that is starting comes first, and then the one that last served, because running pods are not
    replaced only to get a better layout.
    """
    starting = {replica.revision for replica in observed.replicas if replica.live and replica.placed}
    starting -= {observed.served_revision}

    def preference(state: DesiredState) -> tuple[bool, bool]:
        return state.revision.id not in starting, state.revision.id != observed.served_revision

    pipeline_layouts = layouts.for_pipeline(resolve(pipeline.spec))
    states = [_for_layout(pipeline, layout, settings, observed) for layout in pipeline_layouts]
    return sorted(states, key=preference)


def compared_with(desired: DesiredState, last_good: DesiredState) -> DesiredState:
    """Return the desired state, with the roles that differ from those of `last_good` as `unverified`."""
    if desired.revision.id != last_good.revision.id:
        return desired
    served_sizings = {role.name: role.sizings for role in last_good.roles}
    changed = {role for role in desired.roles if role.sizings != served_sizings.get(role.name)}
    return desired._replace(unverified=changed)


def omni_stage(revision: Revision, role: Role, existing: Json | None = None) -> Json:
    """Return the role's OmniStage. `existing` is the one in the cluster, which may have been scaled."""
    spec = status.StageSpec(
        pipeline=revision.pipeline.metadata.name,
        stage_ids=role.stage_ids,
        replicas=_replicas_to_write(role, existing),
        autoscaling=role.autoscaling,
    )
    body = common.child_object(revision, API_VERSION, "OmniStage", revision.name(role.name))
    body["metadata"]["annotations"] = {names.DECLARED_REPLICAS: str(role.declared_replicas)}
    return body | {"spec": spec.wire()}


def _for_layout(
    pipeline: OmniPipeline, layout: PodGrouping, settings: Settings, observed: ObservedState
) -> DesiredState:
    groups = [group.stage_ids for group in layout.groups]
    revision = revisions.target_revision(pipeline, groups, layout.platform, settings, observed)
    omni_stages = {}
    for role in roles.for_layout(revision, layout):
        existing = observed.find("OmniStage", revision.name(role.name))
        omni_stages[role] = omni_stage(revision, role, existing)
    has_served = revision.id == observed.served_revision
    return DesiredState(revision, omni_stages, frozenset() if has_served else frozenset(omni_stages))


def _replicas_to_write(role: Role, existing: Json | None) -> int:
    """Return the count that the OmniStage was scaled to, or else the declared one.

    A count that was set by hand stays until the declared count changes. A count that autoscaling set stays
    until autoscaling is removed.
    """
    declared = role.declared_replicas
    autoscaling = role.autoscaling
    if not existing:
        if autoscaling:
            return min(max(declared, autoscaling.min_replicas), autoscaling.max_replicas)
        return declared
    scaled_to = int(existing["spec"]["replicas"])
    if autoscaling:
        return scaled_to
    if "autoscaling" in existing["spec"]:
        return declared
    is_declared_unchanged = kube.annotation(existing, names.DECLARED_REPLICAS) == str(declared)
    return scaled_to if is_declared_unchanged else declared
