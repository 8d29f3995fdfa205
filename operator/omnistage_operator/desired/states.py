"""What a spec asks for: a revision, and a number of replicas of each of its roles."""

from collections.abc import Mapping, Set
from typing import NamedTuple

from omnistage_api import API_VERSION, Json
from omnistage_api.resolved import resolve
from omnistage_api.v1alpha1 import status
from omnistage_api.v1alpha1.pipeline import OmniPipeline
from omnistage_operator import kube, names, revisions
from omnistage_operator.desired import layouts, roles
from omnistage_operator.desired.roles import Role
from omnistage_operator.observed import ObservedReplica, ObservedState
from omnistage_operator.podspec import common
from omnistage_operator.revisions import Revision
from omnistage_operator.settings import Settings

# For pulling an image, which comes before the start-up probe's count.
_MAX_PULL_SECONDS = 600


class DesiredState(NamedTuple):
    revision: Revision
    omni_stages: Mapping[Role, Json]
    """Each role's OmniStage."""
    unverified: Set[Role] = frozenset()
    """The roles whose pods, as they are now specified, have yet to serve."""

    @property
    def roles(self) -> list[Role]:
        return list(self.omni_stages)

    @property
    def deadline_seconds(self) -> int:
        """How long a new replica may take to turn ready."""
        spec = self.revision.pipeline.spec
        options = (option for role in self.roles for unit in role.units for option in unit.options)
        turns, each = max((len(option.pods) for option in options), default=1), spec.startup_timeout_seconds
        return spec.rollout.deadline_seconds or turns * each + min(each, _MAX_PULL_SECONDS)

    def replica_count(self, role: Role) -> int:
        """A role that is asleep is woken to show that a change works."""
        stage, woken = self.omni_stages[role], role.can_scale_to_zero and role in self.unverified
        return 0 if kube.is_terminating(stage) else max(int(stage["spec"]["replicas"]), int(woken))

    def belongs_to(self, replica: ObservedReplica, role: Role) -> bool:
        """Whether it is one of the role's, current or outdated."""
        return (replica.revision, replica.owner) == (self.revision.id, self.revision.name(role.name))

    def is_current(self, replica: ObservedReplica, role: Role) -> bool:
        built = self.belongs_to(replica, role) and len(list(role.options_of(replica)))
        return built == len(role.units) == len(replica.parts)

    def matches(self, replica: ObservedReplica) -> bool:
        return any(self.is_current(replica, role) for role in self.roles)

    def sleeping_stage_ids(self, observed: ObservedState) -> list[int]:
        return [stage_id for role in self.sleeping_roles(observed) for stage_id in role.stage_ids]

    def sleeping_roles(self, observed: ObservedState) -> list[Role]:
        """The roles that are asleep, or waking."""
        if self.revision.id != observed.served_revision:
            return []
        ready = [each for each in observed.replicas if each.ready]
        return [
            r
            for r in self.roles
            if r.can_scale_to_zero and not any(self.belongs_to(each, r) for each in ready)
        ]


def for_pipeline(pipeline: OmniPipeline, settings: Settings, observed: ObservedState) -> list[DesiredState]:
    """One for each arrangement. One that is starting or serving comes first, as pods never move."""
    found = []
    for layout in layouts.for_pipeline(resolve(pipeline.spec)):
        groups = [slot.stage_ids for slot in layout.slots]
        revision = revisions.target_revision(pipeline, groups, layout.platform, settings, observed)
        stages = {
            role: omni_stage(revision, role, observed.find("OmniStage", revision.name(role.name)))
            for role in roles.for_layout(revision, layout)
        }
        found.append(
            DesiredState(
                revision, stages, frozenset(() if revision.id == observed.served_revision else stages)
            )
        )
    starting = {each.revision for each in observed.replicas if each.live and each.placed} - {
        observed.served_revision
    }
    return sorted(
        found, key=lambda g: (g.revision.id not in starting, g.revision.id != observed.served_revision)
    )


def compared_with(desired: DesiredState, served: DesiredState) -> DesiredState:
    """The goal, knowing which of its roles differ from those that last served."""
    if desired.revision.id != served.revision.id:
        return desired
    known = {role.name: role.sizings for role in served.roles}
    return desired._replace(
        unverified={role for role in desired.roles if role.sizings != known.get(role.name)}
    )


def omni_stage(revision: Revision, role: Role, existing: Json | None = None) -> Json:
    """The role's OmniStage."""
    declared = str(role.declared_replicas)
    spec = status.StageSpec(
        pipeline=revision.pipeline.metadata.name,
        stage_ids=role.stage_ids,
        replicas=_count(role, existing),
        autoscaling=role.autoscaling,
    )
    body = common.child_object(revision, API_VERSION, "OmniStage", revision.name(role.name))
    body["metadata"]["annotations"] = {names.DECLARED_REPLICAS: declared}
    return body | {"spec": spec.wire()}


def _count(role: Role, existing: Json | None) -> int:
    """The count that it was scaled to stands until the declared one changes, or autoscaling is removed."""
    declared, bounds = role.declared_replicas, role.autoscaling
    if bounds:
        first = min(max(declared, bounds.min_replicas), bounds.max_replicas)
        return int(existing["spec"]["replicas"]) if existing else first
    if not existing or "autoscaling" in existing["spec"]:
        return declared
    same = kube.annotation(existing, names.DECLARED_REPLICAS) == str(declared)
    return int(existing["spec"]["replicas"]) if same else declared
