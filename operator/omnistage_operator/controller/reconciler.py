"""One pass over one pipeline: observe, plan, act, report. It may be cut short at any point and run again."""

import dataclasses
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from omnistage_api import Json
from omnistage_api.v1alpha1.status import NodeRejection, PipelineStatus, Reason, RolloutAttempt
from omnistage_operator import issues, kube
from omnistage_operator.capacity.usage import Reservation
from omnistage_operator.controller import key_enforcement, replica_executor, search_thread, status_writer
from omnistage_operator.controller.api_client import ApiClient
from omnistage_operator.controller.capacity_informer import CapacityInformer
from omnistage_operator.controller.children import ChildClient
from omnistage_operator.controller.executor import PlanExecutor
from omnistage_operator.controller.gateway_polling import GatewayReports
from omnistage_operator.controller.turns import Turn
from omnistage_operator.health import cell_failures, diagnosis, node_rejections
from omnistage_operator.issues import Issue
from omnistage_operator.rollout import effective_specs, last_known_good, progress, provisioning, vendors
from omnistage_operator.rollout.drains import DrainPlan
from omnistage_operator.rollout.effective_specs import EffectiveSpecs
from omnistage_operator.rollout.planner import Plan, Planner
from omnistage_operator.settings import Settings
from omnistage_operator.status import messages, pending_keys, reports
from omnistage_operator.status.conditions import ReconcileOutcome


@dataclass
class ReconcileMemory:
    """What passes remember for each other. A restart loses it, and with it only time or a turn."""

    stuck_since: dict[str, datetime] = field(default_factory=dict)
    setbacks: replica_executor.Setbacks = field(default_factory=dict)
    gateways: GatewayReports = field(default_factory=GatewayReports)
    failures: int = 0
    waiting: Planner | None = None
    """Set while a replica has no room."""
    reserved: list[Reservation] = field(default_factory=list)
    """The places of pods that cannot be created until their forerunners have gone."""
    needs_polling: bool = False
    """Whether something is awaited that no watch will report."""
    placing_seconds: float | None = None
    """How long the last pass took to place pods, if it tried to."""
    nodes: set[str] = field(default_factory=set)
    """Those that have its pods."""


class Reconcile:
    """One reconcile of one pipeline."""

    def __init__(
        self,
        api: ApiClient,
        ledger: CapacityInformer,
        settings: Settings,
        body: Json,
        memory: ReconcileMemory,
        now: datetime,
        is_outdated: Callable[[], bool] = lambda: False,
    ) -> None:
        """Its searches raise SearchCancelledError once `is_outdated` returns True."""
        self._api, self._ledger = api, ledger
        self._settings = settings.for_namespace(
            ledger.cache.admission_rules().get(body["metadata"]["namespace"])
        )
        self._is_outdated = is_outdated
        self._body, self._memory, self._now = body, memory, now
        self._before = PipelineStatus.model_validate(body.get("status", {}))
        self._children = ChildClient(api, body, now)
        self._warnings: list[str] = []

    async def run(self, turn: Turn) -> None:
        specs, memory = await self._observe(), self._memory
        if specs.enforced_keys:
            await key_enforcement.enforce(self._api, self._children, specs.enforced_keys)
        observed = await memory.gateways.added_to(self._children.observed, self._body)
        self._children.observed = observed
        memory.waiting, memory.reserved, memory.needs_polling, memory.placing_seconds = None, [], False, None
        memory.nodes = {pod.node for pod in (*observed.pods, *observed.gateway_pods)}
        if specs.buildable:
            report = await self._converge(specs, turn)
        else:
            turn.leave()
            # With no spec to build a replacement from, nothing would ever open them.
            for budget in observed.of_kind("PodDisruptionBudget"):
                await self._api.delete(budget)
            report = reports.for_invalid_spec(specs, observed)
        report = report._replace(states=pending_keys.with_keys_pending(report.states, specs, observed))
        after = reports.updated_status(self._before, report, self._body, self._now)
        await status_writer.publish(self._children, self._body, self._before, after)

    async def _observe(self) -> EffectiveSpecs:
        await self._children.observe(self._before.revision)
        try:
            last = last_known_good.read(self._body, self._children.observed)
        except last_known_good.UnreadableError as error:
            last, self._warnings = None, [str(error)]
        if last:
            # It is written before the status is.
            self._children.observed = dataclasses.replace(
                self._children.observed, served_revision=last.revision
            )
        return effective_specs.select_specs(self._body, last, self._settings, self._children.observed)

    async def _converge(self, specs: EffectiveSpecs, turn: Turn) -> reports.StatusReport:
        observed, memory, generation = (
            self._children.observed,
            self._memory,
            self._body["metadata"]["generation"],
        )
        standing = (
            [] if effective_specs.has_changed_since(self._body, self._before) else self._before.refusals
        )
        verdict = node_rejections.review(observed.replicas, standing, memory.stuck_since, self._now)
        inventory = await turn.inventory()
        paused = {key for key, setback in memory.setbacks.items() if setback.stands(self._now)}
        planner = Planner(
            specs, self._settings, observed, self._now, verdict.by_stage_and_node, paused=paused
        )
        failed = cell_failures.CellFailureReviewer(
            specs.buildable, generation, observed, planner.node_health(inventory)
        ).review(self._before.failures)
        refused = {each: f"the node {pod.node} refused it" for each, pod in verdict.rejected.items()}
        started = time.perf_counter()
        planner = dataclasses.replace(planner, to_delete=failed.to_delete | refused)
        plan = await search_thread.in_thread(lambda: planner.plan(inventory), self._is_outdated)
        plan = progress.with_keys_released(plan)
        self._remember(plan, time.perf_counter() - started)
        turn.leave(inventory.minus(plan.actions.reservations) if plan.actions.reservations else inventory)
        for pod in verdict.rejected.values():
            cause = issues.quote(node_rejections.rejection_message(pod))
            said = f"{pod.node} refused the pod {pod.name}: {cause}"
            await self._children.post_event(Reason.NODE_REFUSED, said, warning=True)
        outcome, attempt = await self._act(plan, failed.issues)
        # What nodes had against the pods of a change is not held against those that it is rolled back to.
        undone = outcome.rolled_back and specs.is_rolling_out
        avoided = [] if undone else [*verdict.rejections, *self._pause(plan)]
        memory.stuck_since = verdict.unschedulable_since
        memory.needs_polling |= failed.needs_requeue or bool(
            avoided or memory.setbacks or (attempt and attempt.since)
        )
        findings, fields = reports.for_plan(plan, outcome)
        kept = {"refusals": avoided, "failures": failed.failures, "rollout": attempt}
        return reports.StatusReport(
            findings, fields | kept | {"warnings": [*self._warnings, *fields["warnings"]]}
        )

    def _remember(self, plan: Plan, seconds: float) -> None:
        memory, observed, step = self._memory, self._children.observed, plan.actions
        memory.placing_seconds = seconds if step.batches or step.unplaced else None
        memory.waiting = plan.planner if step.unplaced else None
        deferred = (hold for batch in step.active_batches if batch.deferred for hold in batch.reservations)
        memory.reserved = [hold._replace(charge=None) for hold in deferred]
        memory.needs_polling = any(map(kube.is_terminating, observed.of_kind("Deployment"))) or any(
            pod.status.get("phase") == "Pending" or plan.node_health.is_down(pod)
            for pod in (*observed.pods, *observed.gateway_pods)
        )

    async def _act(self, plan: Plan, past: list[Issue]) -> tuple[ReconcileOutcome, RolloutAttempt | None]:
        specs, memory = plan.planner.specs, self._memory
        evictions = DrainPlan(plan)
        acting = PlanExecutor(self._api, self._children, plan, evictions)
        making = replica_executor.ReplicaExecutor(
            self._api, self._children, self._ledger, memory.setbacks, self._now
        )
        placed, gateway = await acting.run(making)
        memory.setbacks = making.setbacks
        memory.needs_polling |= evictions.has_pending_deadline
        landed, attempt = progress.is_complete(plan, gateway), specs.attempt
        if landed and not specs.problems and not attempt.rolled_back:
            revision = plan.desired.revision
            recorded = specs.vendors if revision.id == self._children.observed.served_revision else {}
            in_use = vendors.in_use(self._children.observed, revision.id, recorded)
            landed = bool(await acting.ensure(last_known_good.build(revision, self._body["spec"], in_use)))
        if plan.actions.unplaced:
            unplaced = await search_thread.in_thread(
                lambda: messages.placement_issues(plan), self._is_outdated
            )
        else:
            unplaced = messages.placement_issues(plan)
        obstacles = [*acting.issues, *(each.issue for each in making.setbacks.values()), *unplaced]
        ailments = [*diagnosis.ranked_issues(self._children.observed, plan.desired.revision.id), *past]
        trying = specs.is_rolling_out and not landed and not specs.suspended
        if trying:
            attempt = progress.update_progress(plan, gateway, [*ailments, *obstacles])
        outcome = ReconcileOutcome(placed, landed, obstacles, ailments, attempt.rolled_back)
        return outcome, attempt if trying or attempt.rolled_back else None

    def _pause(self, plan: Plan) -> list[NodeRejection]:
        seconds = plan.desired.revision.pipeline.spec.placement.provision_timeout_seconds
        (stage, node), until = (
            provisioning.BACKOFF_KEY,
            kube.timestamp(self._now + timedelta(seconds=seconds)),
        )
        why = plan.actions.provisioning_timeout
        return [NodeRejection(stage=stage, node=node, message=why, until=until)] if why else []
