"""One reconcile of one pipeline: observe, plan, apply, and write the status.

A reconcile is a function of what it observes, so it may be interrupted at any point and run again. The
decisions are made in `rollout` and `status`. This module calls them in order, and does the I/O between them.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from omnistage_api.v1alpha1.status import PipelineStatus, Reason, RolloutAttempt
from omnistage_operator import issues
from omnistage_operator.controller import key_enforcement, pipeline_informer, search_thread, status_writer
from omnistage_operator.controller.api_client import ApiClient
from omnistage_operator.controller.capacity_informer import CapacityInformer
from omnistage_operator.controller.children import ChildClient
from omnistage_operator.controller.displacements import DisplacementBackoffs, DisplacementSteps
from omnistage_operator.controller.executor import ExecutionResult, PlanExecutor
from omnistage_operator.controller.gateway_polling import GatewayReports
from omnistage_operator.controller.kueue_client import KueueClient
from omnistage_operator.controller.replica_executor import ReplicaExecutor
from omnistage_operator.controller.scheduler import Scheduler
from omnistage_operator.controller.snapshots import ReconcileSnapshot
from omnistage_operator.health import diagnosis, node_rejections
from omnistage_operator.issues import Issue
from omnistage_operator.rollout import completion, creation_backoff, effective_specs, preparation, progress
from omnistage_operator.rollout.creation_backoff import CreationBackoffs
from omnistage_operator.rollout.drains import DrainPlan
from omnistage_operator.rollout.effective_specs import EffectiveSpecs
from omnistage_operator.rollout.planner import Plan
from omnistage_operator.rollout.preparation import PreparedPlanner, SpecSelection
from omnistage_operator.scheduling.decisions import Decision
from omnistage_operator.settings import Settings
from omnistage_operator.status import messages, pending_keys, reports, scheduling
from omnistage_operator.status.conditions import ReconcileOutcome
from omnistage_operator.status.reports import StatusReport


@dataclass
class ReconcileMemory:
    """What a pipeline's reconciles keep in memory. If the operator restarts, only timers are lost."""

    unschedulable_since: dict[str, datetime] = field(default_factory=dict)
    """By pod uid."""
    creation_backoffs: CreationBackoffs = field(default_factory=dict)
    displacement_backoffs: DisplacementBackoffs = field(default_factory=DisplacementBackoffs)
    gateways: GatewayReports = field(default_factory=GatewayReports)
    priority_classes: set[str | None] = field(default_factory=set)
    """Those of the stage pods of the spec in force. The lowest is the pipeline's priority in the queue."""


class ReconcileResult(NamedTuple):
    """When a pipeline must be reconciled again, apart from changes to itself and its children."""

    needs_polling: bool
    """Whether it waits for something that no watch will report, such as a deadline."""
    nodes: set[str]
    """The nodes of its pods. A change to one of these concerns it."""


class PipelineReconciler:
    """Runs one reconcile of one pipeline, from one snapshot."""

    def __init__(
        self,
        api: ApiClient,
        capacity: CapacityInformer,
        scheduler: Scheduler,
        settings: Settings,
        snapshot: ReconcileSnapshot,
        memory: ReconcileMemory,
        now: datetime,
        is_outdated: Callable[[], bool] = lambda: False,
    ) -> None:
        """Its searches raise SearchCancelledError once `is_outdated` returns True."""
        self._capacity = capacity
        self._scheduler = scheduler
        self._snapshot = snapshot
        self._memory = memory
        self._now = now
        self._is_outdated = is_outdated
        self._pipeline = snapshot.pipeline
        self._key = pipeline_informer.pipeline_key(snapshot.pipeline)
        self._settings = settings.for_namespace(capacity.cache.admission_rules().get(self._key[0]))
        self._old_status = PipelineStatus.model_validate(snapshot.pipeline.get("status", {}))
        self._children = ChildClient(api, snapshot.pipeline, now)
        self._displacements = DisplacementSteps(
            scheduler.queue, self._key, self._old_status, memory.displacement_backoffs, now
        )
        self._kueue = KueueClient(self._children, snapshot.pipeline, capacity.cache.priority, now)

    async def run(self) -> ReconcileResult:
        selection = await self._observe()
        specs = selection.specs
        observed = self._children.observed
        decision = None
        if specs.buildable:
            report, needs_polling, decision = await self._converge(selection)
        else:
            report = await self._handle_invalid_spec(specs)
            needs_polling = False
        report = report._replace(states=pending_keys.with_keys_pending(report.states, specs, observed))
        status = reports.updated_status(self._old_status, report, self._pipeline, self._now)
        await status_writer.write(self._children, self._pipeline, self._old_status, status)
        if decision:
            self._displacements.report(decision, status)
        return ReconcileResult(needs_polling, {pod.node for pod in (*observed.pods, *observed.gateway_pods)})

    async def _observe(self) -> SpecSelection:
        """Set the children's observed state, and return the specs in force.

        Gateways that lack the required API keys are replaced here, because that must not wait for a plan.
        """
        children = self._children
        await children.observe(self._snapshot, self._old_status.revision)
        selection = preparation.select_specs(self._pipeline, children.observed, self._settings)
        children.observed = dataclasses.replace(children.observed, served_revision=selection.served_revision)
        if selection.specs.enforced_keys:
            await key_enforcement.enforce(children, selection.specs.enforced_keys)
        children.observed = await self._memory.gateways.observe_health(children.observed, self._pipeline)
        return selection

    async def _handle_invalid_spec(self, specs: EffectiveSpecs) -> StatusReport:
        self._scheduler.remove(self._key)
        self._scheduler.queue.forget_running(self._key)
        # No replacement pod can be built, so the budgets would block a drain for ever.
        for budget in self._children.observed.of_kind("PodDisruptionBudget"):
            await self._children.api.delete(budget)
        await self._kueue.apply_without_plan()
        return reports.for_invalid_spec(specs, self._children.observed)

    async def _converge(self, selection: SpecSelection) -> tuple[StatusReport, bool, Decision[Plan]]:
        """Plan, and carry out the plan. Return what to report, whether to poll, and the decision."""
        memory = self._memory
        memory.priority_classes = selection.specs.buildable[0].priority_classes
        prepared = preparation.prepare_planner(
            self._pipeline,
            self._old_status,
            selection.specs,
            self._settings,
            self._children.observed,
            self._capacity.cache.inventory(),
            unschedulable_since=memory.unschedulable_since,
            paused_batches=creation_backoff.paused_batches(memory.creation_backoffs, self._now),
            now=self._now,
        )
        planner = await self._displacements.with_moves(await self._kueue.with_quota(prepared.planner))
        planner = self._displacements.with_preemption_backoff(
            planner,
            was_rejected=bool(prepared.node_rejections.rejected),
            was_edited=effective_specs.has_changed_since(self._pipeline, self._old_status),
        )
        decision = await self._scheduler.plan(self._key, planner, self._is_outdated)
        replicas = ReplicaExecutor(
            self._children, self._scheduler, self._key, memory.creation_backoffs, self._now
        )
        decision = await self._rehearse(decision, replicas)
        plan = progress.with_keys_released(decision.attempt.result)
        drain_plan = DrainPlan(plan)

        await self._post_node_rejections(prepared)
        executor = PlanExecutor(self._children, plan, drain_plan, replicas)
        result = await executor.run()
        if result.obstacle and decision.trial:
            replicas.pause(decision.trial.result.actions, result.obstacle)
            decision = self._without_nomination(decision)
        memory.creation_backoffs = replicas.backoffs
        outcome, attempt = await self._conclude(plan, executor, result, prepared.cell_failures.issues)
        outcome = outcome._replace(obstacles=scheduling.with_nominations(outcome.obstacles, decision))
        memory.unschedulable_since = prepared.node_rejections.unschedulable_since

        avoided_nodes = completion.nodes_to_avoid(plan, prepared.node_rejections.rejections, attempt)
        states, fields = reports.for_plan(plan, outcome)
        fields |= {
            "refusals": avoided_nodes,
            "failures": prepared.cell_failures.failures,
            "rollout": attempt,
            "queue": self._displacements.queue_status(decision.nomination),
            "preemption": self._displacements.preemption_status(plan),
            "warnings": [*selection.warnings, *fields["warnings"]],
        }
        timers = (
            completion.has_running_timeout(plan),
            drain_plan.has_pending_deadline,
            prepared.cell_failures.needs_requeue,
            avoided_nodes,
            memory.creation_backoffs,
            attempt and attempt.since,
            self._kueue.is_missing,
        )
        return StatusReport(states, fields), any(timers), decision

    async def _rehearse(self, decision: Decision[Plan], replicas: ReplicaExecutor) -> Decision[Plan]:
        """Return the decision, without its nomination if the API server would reject its pods."""
        if decision.trial is None or await replicas.rehearse(decision.trial.result.actions):
            return decision
        return self._without_nomination(decision)

    def _without_nomination(self, decision: Decision[Plan]) -> Decision[Plan]:
        self._scheduler.queue.set_nomination(self._key, None)
        return decision._replace(nomination=None)

    async def _post_node_rejections(self, prepared: PreparedPlanner) -> None:
        for pod in prepared.node_rejections.rejected.values():
            cause = issues.quote(node_rejections.rejection_message(pod))
            message = f"{pod.node} rejected the pod {pod.name}: {cause}"
            await self._children.events.warning(Reason.NODE_REFUSED, message)

    async def _conclude(
        self, plan: Plan, executor: PlanExecutor, result: ExecutionResult, cell_issues: list[Issue]
    ) -> tuple[ReconcileOutcome, RolloutAttempt | None]:
        """Make the writes that follow from the result. Return the outcome, and the state of the rollout."""
        is_complete = progress.is_complete(plan, result.gateway)
        record = completion.new_last_known_good(plan, self._pipeline["spec"]) if is_complete else None
        if record:
            is_complete = await executor.ensure(record) is not None

        backoffs = self._memory.creation_backoffs.values()
        rejected_batches = [backoff.issue for backoff in backoffs if backoff.issue not in executor.issues]
        admission_issues = await self._kueue.apply(plan)
        placement_issues = await self._placement_issues(plan)
        blocking_issues = [*admission_issues, *executor.issues, *rejected_batches, *placement_issues]
        pod_issues = [*diagnosis.ranked_issues(plan.observed, plan.desired.revision.id), *cell_issues]
        attempt = completion.rollout_attempt(plan, is_complete, result.gateway, pod_issues + blocking_issues)
        rolled_back = attempt.rolled_back if attempt else None
        return ReconcileOutcome(result.placed, is_complete, blocking_issues, pod_issues, rolled_back), attempt

    async def _placement_issues(self, plan: Plan) -> list[Issue]:
        if not plan.actions.unplaced:
            return messages.placement_issues(plan)
        # Explaining why replicas do not fit takes further searches.
        return await search_thread.in_thread(lambda: messages.placement_issues(plan), self._is_outdated)
