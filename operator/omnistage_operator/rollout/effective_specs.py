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
from omnistage_operator import kube, names
from omnistage_operator.desired import states
from omnistage_operator.desired.states import DesiredState
from omnistage_operator.observed import ObservedState
from omnistage_operator.rollout import key_policy, vendors
from omnistage_operator.rollout.key_policy import RequiredKeys
from omnistage_operator.rollout.last_known_good import LastKnownGood
from omnistage_operator.rollout.vendors import Vendors
from omnistage_operator.settings import Settings


class EffectiveSpecs(NamedTuple):
    """The specs that a pass works toward, and how far the written one has come."""

    desired_states: Sequence[DesiredState]
    last_good: DesiredState | None = None
    is_rolling_out: bool = False
    """Whether the goals are those of an edit or a restart that can still be rolled back."""
    attempt: RolloutAttempt = RolloutAttempt()
    suspended: bool = False
    allows_downtime: bool = False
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
    def buildable(self) -> list[DesiredState]:
        """All for which pods can be built."""
        return [*self.desired_states, *filter(None, [self.last_good])]


def restart_annotation(body: Json) -> str | None:
    return kube.annotation(body, names.RESTART) or None


def has_changed_since(body: Json, before: PipelineStatus) -> bool:
    """Whether the pipeline has been edited or restarted since that status."""
    described = before.observed_generation, before.observed_restart
    return described != (body["metadata"].get("generation"), restart_annotation(body))


def select_specs(
    body: Json, last: LastKnownGood | None, settings: Settings, observed: ObservedState
) -> EffectiveSpecs:
    """Return the course for the pipeline as it is written, given the spec that last served."""
    keys = key_policy.required_keys(body, last.pipeline if last else None, observed)
    if last and keys and keys.is_written:
        # New keys are never rolled back, so an edit that changes nothing else is not on trial.
        last = last._replace(pipeline=key_policy.pipeline_with(last.pipeline, keys.secret))
    specs = _chart(body, last, settings, observed)
    if keys is None:
        return specs
    if keys.is_written:
        return specs._replace(required_keys=keys)
    if last and not specs.problems and _is_same(body, last.pipeline):
        return specs
    return specs._replace(
        desired_states=[key_policy.desired_with(desired, keys.secret) for desired in specs.desired_states],
        last_good=specs.last_good and key_policy.desired_with(specs.last_good, keys.secret),
        required_keys=keys,
    )


def _chart(
    body: Json, last: LastKnownGood | None, settings: Settings, observed: ObservedState
) -> EffectiveSpecs:
    before = PipelineStatus.model_validate(body.get("status") or {})
    earlier = states.for_pipeline(last.pipeline, settings, observed) if last else []
    served = next((each for each in earlier if each.revision.id == observed.served_revision), None)
    in_use = vendors.in_use(observed, observed.served_revision, last.vendors if last else {})
    try:
        wanted = earlier if last and _is_same(body, last.pipeline) else _asked(body, last, settings, observed)
    except ManifestError as error:
        suspended = any(each.reason == Reason.SUSPENDED for each in before.conditions)
        return EffectiveSpecs([], served, suspended=suspended, problems=error.problems, vendors=in_use)
    if wanted is not earlier:
        wanted = vendors.states_on_same_vendors(wanted, in_use, observed)
    spec = wanted[0].revision.pipeline.spec
    allows_downtime = spec.rollout.when_no_room == "Replace"
    specs = EffectiveSpecs(
        wanted, served, suspended=spec.suspend, allows_downtime=allows_downtime, vendors=in_use
    )
    specs = specs._replace(tolerated=ratcheting.all_problems(body, wanted[0].revision.resolved))
    if not served or wanted is earlier:
        return specs
    attempt = RolloutAttempt() if has_changed_since(body, before) else before.rollout or RolloutAttempt()
    if attempt.rolled_back:
        return specs._replace(desired_states=[served], last_good=None, attempt=attempt)
    return specs._replace(
        desired_states=[states.compared_with(each, served) for each in wanted],
        is_rolling_out=True,
        attempt=attempt,
    )


def _is_same(body: Json, served: OmniPipeline) -> bool:
    """By meaning, since a newer CRD may spell out defaults that the stored spec lacks."""
    written = loader.parse_fields(body)
    restarts = {each.metadata.annotations.get(names.RESTART) for each in (written, served)}
    return len(restarts) == 1 and written.spec.model_dump() == served.spec.model_dump()


def _asked(
    body: Json, last: LastKnownGood | None, settings: Settings, observed: ObservedState
) -> list[DesiredState]:
    """An edit keeps the serving revision's catalogue, unless it makes a new revision anyway."""
    served = last.pipeline.spec if last else None
    if last and (known := catalogue.for_spec(last.pipeline.spec)) != catalogue.current():
        with contextlib.suppress(ManifestError):
            found = states.for_pipeline(loader.parse(body, known, served), settings, observed)
            if any(each.revision.id == observed.served_revision for each in found):
                return found
    return states.for_pipeline(loader.parse(body, served=served), settings, observed)
