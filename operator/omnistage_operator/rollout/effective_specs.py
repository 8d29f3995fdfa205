"""Decides which spec is in force: the written one, the last known good one, or both during a rollout.

| The written spec | `desired_states` | `last_good` |
|---|---|---|
| Has served | Those of the written spec | One of the `desired_states` |
| Is the first, and has not served | Those of the written spec | None |
| Is being rolled out | Those of the written spec | Is repaired meanwhile |
| Was rolled back | That of the last known good spec | None |
| Is invalid | Empty | Is repaired, and nothing else changes |

In every case the gateways have the API keys that `key_policy` requires.
"""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from omnistage_api import Json, catalogue, loader
from omnistage_api.errors import ManifestError, Problem
from omnistage_api.v1alpha1.pipeline import OmniPipeline, SecretKey
from omnistage_api.v1alpha1.status import PipelineStatus, Preemption, Reason, RolloutAttempt
from omnistage_api.validation import ratcheting
from omnistage_operator import kube, names
from omnistage_operator.desired import states
from omnistage_operator.desired.states import DesiredState
from omnistage_operator.issues import Issue
from omnistage_operator.kueue.quota import AdmittedQuota
from omnistage_operator.observed import ObservedState
from omnistage_operator.rollout import key_policy, vendors
from omnistage_operator.rollout.key_policy import RequiredKeys
from omnistage_operator.rollout.last_known_good import LastKnownGood
from omnistage_operator.rollout.vendors import Vendors
from omnistage_operator.settings import Settings


class EffectiveSpecs(NamedTuple):
    """The specs that a reconcile works toward, and how far the rollout of the written one has come."""

    desired_states: Sequence[DesiredState]
    """One for each pod layout that the spec allows, best first."""
    last_good: DesiredState | None = None
    is_rolling_out: bool = False
    """Whether the desired states come from an edit or a restart that can still be rolled back."""
    attempt: RolloutAttempt = RolloutAttempt()
    suspended: bool = False
    suspension: Issue | None = None
    """Why it is suspended, if the cause is not `spec.suspend`."""
    allows_downtime: bool = False
    """Whether a stage's last ready replica may be deleted to free capacity."""
    problems: Sequence[Problem] = ()
    """Why the written spec is invalid. Empty if it is valid."""
    required_keys: RequiredKeys | None = None
    tolerated: Sequence[Problem] = ()
    """Values of the written spec that would be rejected in a new pipeline."""
    vendors: Vendors = {}
    """The platforms that the stages of the last known good spec run on."""
    preemption: Preemption | None = None
    quota: AdmittedQuota | None = None
    """What Kueue has admitted, if the pipeline has the queue label."""

    @property
    def is_movable(self) -> bool:
        """Whether defragmentation may move replicas. Under Kueue, a successor would need quota of its own."""
        return self.buildable[0].revision.pipeline.spec.placement.movable and not self.quota

    @property
    def is_preempted(self) -> bool:
        """Whether the whole pipeline was preempted. It then starts again only if every stage fits."""
        return self.preemption is not None and self.preemption.scope == "Pipeline"

    @property
    def keys_being_removed(self) -> SecretKey | None:
        """The Secret of API keys that the gateway still requires, if the written spec removes it."""
        keys = self.required_keys
        return keys.secret if keys and not keys.is_written else None

    @property
    def enforced_keys(self) -> SecretKey | None:
        """The Secret without which no gateway may run.

        It is None during a rollout that removes the keys, because that rollout has to start a gateway without
        them.
        """
        keys = self.required_keys
        if keys and (keys.is_written or self.problems or self.attempt.rolled_back):
            return keys.secret
        return None

    @property
    def buildable(self) -> list[DesiredState]:
        """All the states that pods can be built for: the desired ones, and then the last known good one."""
        return [*self.desired_states, *filter(None, [self.last_good])]


def restart_annotation(body: Json) -> str | None:
    """Return the value that `omnistage restart` last wrote on the pipeline."""
    return kube.annotation(body, names.RESTART) or None


def has_changed_since(body: Json, before: PipelineStatus) -> bool:
    """Return whether the pipeline has been edited or restarted since that status was written."""
    is_edited = body["metadata"].get("generation") != before.observed_generation
    return is_edited or restart_annotation(body) != before.observed_restart


def select_specs(
    body: Json, last: LastKnownGood | None, settings: Settings, observed: ObservedState
) -> EffectiveSpecs:
    """Return the specs in force for the pipeline as it is written, given its last known good spec."""
    keys = key_policy.required_keys(body, last.pipeline if last else None, observed)
    if last and keys and keys.is_written:
        # New keys are never rolled back, so an edit that changes nothing else is not a rollout.
        last = last._replace(pipeline=key_policy.pipeline_with(last.pipeline, keys.secret))
    specs = _select_without_keys(body, last, settings, observed)
    if keys is None:
        return specs
    if keys.is_written:
        return specs._replace(required_keys=keys)
    if last and not specs.problems and _is_same(body, last.pipeline):
        # The rollout that removed the keys is complete, though a gateway still has them.
        return specs
    return specs._replace(
        desired_states=[key_policy.desired_with(desired, keys.secret) for desired in specs.desired_states],
        last_good=specs.last_good and key_policy.desired_with(specs.last_good, keys.secret),
        required_keys=keys,
    )


def _select_without_keys(
    body: Json, last: LastKnownGood | None, settings: Settings, observed: ObservedState
) -> EffectiveSpecs:
    before = PipelineStatus.model_validate(body.get("status") or {})
    last_states = states.for_pipeline(last.pipeline, settings, observed) if last else []
    last_good = next((state for state in last_states if state.revision.id == observed.served_revision), None)
    in_use = vendors.in_use(observed, observed.served_revision, last.vendors if last else {})
    try:
        has_served = last is not None and _is_same(body, last.pipeline)
        written = last_states if has_served else _written_states(body, last, settings, observed)
    except ManifestError as error:
        # The invalid spec cannot say whether the pipeline is suspended, so it stays as it was.
        suspended = any(condition.reason == Reason.SUSPENDED for condition in before.conditions)
        return EffectiveSpecs([], last_good, suspended=suspended, problems=error.problems, vendors=in_use)
    if not has_served:
        written = vendors.states_on_same_vendors(written, in_use, observed)

    spec = written[0].revision.pipeline.spec
    specs = EffectiveSpecs(
        written,
        last_good,
        suspended=spec.suspend,
        allows_downtime=spec.rollout.when_no_room == "Replace",
        tolerated=ratcheting.all_problems(body, written[0].revision.resolved),
        vendors=in_use,
    )
    if has_served or not last_good:
        return specs

    attempt = RolloutAttempt()
    if before.rollout and not has_changed_since(body, before):
        attempt = before.rollout
    if attempt.rolled_back:
        return specs._replace(desired_states=[last_good], last_good=None, attempt=attempt)
    compared = [states.compared_with(state, last_good) for state in written]
    return specs._replace(desired_states=compared, is_rolling_out=True, attempt=attempt)


def _is_same(body: Json, last_good: OmniPipeline) -> bool:
    """Return whether the written pipeline has the same spec and restart annotation as `last_good`.

    The specs are compared after parsing, because a newer CRD may add defaults that the stored spec lacks.
    """
    written = loader.parse_fields(body)
    if written.metadata.annotations.get(names.RESTART) != last_good.metadata.annotations.get(names.RESTART):
        return False
    return written.spec.model_dump() == last_good.spec.model_dump()


def _written_states(
    body: Json, last: LastKnownGood | None, settings: Settings, observed: ObservedState
) -> list[DesiredState]:
    """Return the desired states of the written spec. Raises ManifestError if it is invalid.

    An edit keeps the catalogue of the serving revision, unless it makes a new revision anyway.
    """
    served = last.pipeline.spec if last else None
    if served is not None and catalogue.for_spec(served) != catalogue.current():
        with contextlib.suppress(ManifestError):
            pipeline = loader.parse(body, catalogue.for_spec(served), served)
            on_old_catalogue = states.for_pipeline(pipeline, settings, observed)
            if any(state.revision.id == observed.served_revision for state in on_old_catalogue):
                return on_old_catalogue
    return states.for_pipeline(loader.parse(body, served=served), settings, observed)
