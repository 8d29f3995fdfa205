"""What a spec asks for: a revision, and a number of replicas of each of its roles."""

from collections.abc import Mapping, Set
from typing import NamedTuple

from omnistage_api import Json
from omnistage_api.v1alpha1.pipeline import OmniPipeline
from omnistage_operator import observed
from omnistage_operator.manifests import support
from omnistage_operator.observed import Observed, Replica
from omnistage_operator.settings import Settings
from omnistage_operator.wanted import arrangements, revisions, roles
from omnistage_operator.wanted.revisions import Revision
from omnistage_operator.wanted.roles import Role

# For pulling an image, which comes before the start-up probe's count.
_MAX_PULL_SECONDS = 600


class Goal(NamedTuple):
    revision: Revision
    stages: Mapping[Role, Json]
    """Each role's OmniStage."""
    untried: Set[Role] = frozenset()
    """The roles whose pods, as they are now specified, have yet to serve."""

    @property
    def deadline_seconds(self) -> int:
        """How long a new replica may take to turn ready."""
        spec = self.revision.pipeline.spec
        options = (option for role in self.stages for unit in role.units for option in unit.options)
        turns, each = max((len(option.pods) for option in options), default=1), spec.startup_timeout_seconds
        return spec.rollout.deadline_seconds or turns * each + min(each, _MAX_PULL_SECONDS)

    def wanted(self, role: Role) -> int:
        """A role that is asleep is woken to show that a change works."""
        stage, woken = self.stages[role], role.may_sleep and role in self.untried
        return 0 if observed.is_leaving(stage) else max(int(stage["spec"]["replicas"]), int(woken))

    def has(self, replica: Replica, role: Role) -> bool:
        """Whether it is one of the role's, current or outdated."""
        return (replica.revision, replica.owner) == (self.revision.id, self.revision.name(role.name))

    def is_current(self, replica: Replica, role: Role) -> bool:
        built = self.has(replica, role) and len(list(role.options_of(replica)))
        return built == len(role.units) == len(replica.parts)

    def wants(self, replica: Replica) -> bool:
        return any(self.is_current(replica, role) for role in self.stages)

    def dormant(self, seen: Observed) -> list[Role]:
        """The roles that are asleep, or waking."""
        if self.revision.id != seen.served:
            return []
        ready = [each for each in seen.replicas if each.ready]
        return [r for r in self.stages if r.may_sleep and not any(self.has(each, r) for each in ready)]


def of(pipeline: OmniPipeline, settings: Settings, seen: Observed) -> list[Goal]:
    """One for each arrangement. One that is starting or serving comes first, as pods never move."""
    found = []
    for arrangement in arrangements.of(pipeline.spec):
        revision = revisions.target(pipeline, arrangement, settings, seen)
        stages = {
            role: support.stage(revision, role, seen.find("OmniStage", revision.name(role.name)))
            for role in roles.of(revision, arrangement)
        }
        found.append(Goal(revision, stages, frozenset(() if revision.id == seen.served else stages)))
    starting = {each.revision for each in seen.replicas if each.live and each.placed} - {seen.served}
    return sorted(found, key=lambda g: (g.revision.id not in starting, g.revision.id != seen.served))


def after(goal: Goal, served: Goal) -> Goal:
    """The goal, knowing which of its roles differ from those that last served."""
    if goal.revision.id != served.revision.id:
        return goal
    known = {role.name: role.sizings for role in served.stages}
    return goal._replace(untried={role for role in goal.stages if role.sizings != known.get(role.name)})
