"""Which spec is in force: the one that is written, the one that last served, or both for a while.

| The written spec | `goals` | `fallback` |
|---|---|---|
| Has served, or nothing has | Its own | None |
| Is on trial | Its own | Heals meanwhile |
| Was rolled back | The last to serve | None |
| Is invalid | None | Heals, and nothing else changes |

In every case the gateways have the API keys that `key_policy` requires.
"""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from omnistage_api import Json, catalogue, loader
from omnistage_api.errors import ManifestError, Problem
from omnistage_api.v1alpha1.pipeline import OmniPipeline, SecretKey
from omnistage_api.v1alpha1.status import PipelineStatus, Reason, RolloutAttempt
from omnistage_api.validation import ratcheting
from omnistage_operator import names, observed
from omnistage_operator.changes import key_policy, vendors
from omnistage_operator.changes.checkpoints import Checkpoint
from omnistage_operator.changes.key_policy import RequiredKeys
from omnistage_operator.changes.vendors import Vendors
from omnistage_operator.observed import Observed
from omnistage_operator.settings import Settings
from omnistage_operator.wanted import goals
from omnistage_operator.wanted.goals import Goal


class Course(NamedTuple):
    """The specs that a pass works toward, and how far the written one has come."""

    goals: Sequence[Goal]
    fallback: Goal | None = None
    on_trial: bool = False
    """Whether the goals are those of an edit or a restart that can still be rolled back."""
    attempt: RolloutAttempt = RolloutAttempt()
    suspended: bool = False
    may_stop: bool = False
    """Whether serving may be stopped to make room."""
    problems: Sequence[Problem] = ()
    required_keys: RequiredKeys | None = None
    tolerated: Sequence[Problem] = ()
    """Values of the written spec that would be rejected in a new pipeline."""
    vendors: Vendors = {}
    """Where the stages of the spec that last served run."""

    @property
    def keys(self) -> str | None:
        """What to say if the written spec removes API keys that are still in force."""
        if not self.required_keys or self.required_keys.is_written:
            return None
        name = self.required_keys.secret.name
        return (
            f"The gateway requires the API keys of the Secret {name} until the edit that removes them lands."
        )

    @property
    def enforced_keys(self) -> SecretKey | None:
        """The Secret without which no gateway may run. An edit that may still land starts one without it."""
        keys = self.required_keys
        if keys and (keys.is_written or self.problems or self.attempt.rolled_back):
            return keys.secret
        return None

    @property
    def known(self) -> list[Goal]:
        """All for which pods can be built."""
        return [*self.goals, *filter(None, [self.fallback])]


def restart(body: Json) -> str | None:
    return observed.annotation(body, names.RESTART) or None


def is_news(body: Json, before: PipelineStatus) -> bool:
    """Whether the pipeline has been edited or restarted since that status."""
    described = before.observed_generation, before.observed_restart
    return described != (body["metadata"].get("generation"), restart(body))


def chart(body: Json, last: Checkpoint | None, settings: Settings, seen: Observed) -> Course:
    """Return the course for the pipeline as it is written, given the spec that last served."""
    keys = key_policy.required(body, last.pipeline if last else None, seen)
    if last and keys and keys.is_written:
        # New keys are never rolled back, so an edit that changes nothing else is not on trial.
        last = last._replace(pipeline=key_policy.pipeline_with(last.pipeline, keys.secret))
    course = _chart(body, last, settings, seen)
    if keys is None:
        return course
    if keys.is_written:
        return course._replace(required_keys=keys)
    if last and not course.problems and _is_same(body, last.pipeline):
        return course
    return course._replace(
        goals=[key_policy.goal_with(goal, keys.secret) for goal in course.goals],
        fallback=course.fallback and key_policy.goal_with(course.fallback, keys.secret),
        required_keys=keys,
    )


def _chart(body: Json, last: Checkpoint | None, settings: Settings, seen: Observed) -> Course:
    before = PipelineStatus.model_validate(body.get("status") or {})
    earlier = goals.of(last.pipeline, settings, seen) if last else []
    served = next((each for each in earlier if each.revision.id == seen.served), None)
    in_use = vendors.in_use(seen, seen.served, last.vendors if last else {})
    try:
        wanted = earlier if last and _is_same(body, last.pipeline) else _asked(body, last, settings, seen)
    except ManifestError as error:
        suspended = any(each.reason == Reason.SUSPENDED for each in before.conditions)
        return Course([], served, suspended=suspended, problems=error.problems, vendors=in_use)
    if wanted is not earlier:
        wanted = vendors.goals_that_stay(wanted, in_use, seen)
    spec = wanted[0].revision.pipeline.spec
    may_stop = spec.rollout.when_no_room == "Replace"
    course = Course(wanted, served, suspended=spec.suspend, may_stop=may_stop, vendors=in_use)
    course = course._replace(tolerated=ratcheting.all_problems(body, spec))
    if not served or wanted is earlier:
        return course
    attempt = RolloutAttempt() if is_news(body, before) else before.rollout or RolloutAttempt()
    if attempt.rolled_back:
        return course._replace(goals=[served], fallback=None, attempt=attempt)
    return course._replace(
        goals=[goals.after(each, served) for each in wanted], on_trial=True, attempt=attempt
    )


def _is_same(body: Json, served: OmniPipeline) -> bool:
    """By meaning, since a newer CRD may spell out defaults that the stored spec lacks."""
    written = loader.parse_fields(body)
    restarts = {each.metadata.annotations.get(names.RESTART) for each in (written, served)}
    return len(restarts) == 1 and written.spec.model_dump() == served.spec.model_dump()


def _asked(body: Json, last: Checkpoint | None, settings: Settings, seen: Observed) -> list[Goal]:
    """An edit keeps the serving revision's catalogue, unless it makes a new revision anyway."""
    served = last.pipeline.spec if last else None
    if last and (known := catalogue.for_spec(last.pipeline.spec)) != catalogue.current():
        with contextlib.suppress(ManifestError):
            found = goals.of(loader.parse(body, known, served), settings, seen)
            if any(each.revision.id == seen.served for each in found):
                return found
    return goals.of(loader.parse(body, served=served), settings, seen)
