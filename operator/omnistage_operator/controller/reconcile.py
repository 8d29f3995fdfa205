"""One pass over one pipeline: observe, plan, act, report. It may be cut short at any point and run again."""

import dataclasses
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from omnistage_api import Json
from omnistage_api.v1alpha1.status import NodeRejection, PipelineStatus, Reason, RolloutAttempt
from omnistage_operator import observed, troubles
from omnistage_operator.capacity.inventory import Hold
from omnistage_operator.changes import checkpoints, courses, provisioning, trials, vendors
from omnistage_operator.changes.courses import Course
from omnistage_operator.changes.evictions import Evictions
from omnistage_operator.changes.planning import Plan, Planner
from omnistage_operator.controller import creation, key_enforcement, publishing, searching
from omnistage_operator.controller.acting import Acting
from omnistage_operator.controller.api import Api
from omnistage_operator.controller.children import Children
from omnistage_operator.controller.gateway_polling import GatewayReports
from omnistage_operator.controller.ledger import Ledger
from omnistage_operator.controller.turns import Turn
from omnistage_operator.health import diagnosis, failures, refusals
from omnistage_operator.reporting import pending_keys, remarks, status
from omnistage_operator.reporting.conditions import Outcome
from omnistage_operator.settings import Settings
from omnistage_operator.troubles import Trouble


@dataclass
class Memory:
    """What passes remember for each other. A restart loses it, and with it only time or a turn."""

    stuck_since: dict[str, datetime] = field(default_factory=dict)
    setbacks: creation.Setbacks = field(default_factory=dict)
    gateways: GatewayReports = field(default_factory=GatewayReports)
    failures: int = 0
    waiting: Planner | None = None
    """Set while a replica has no room."""
    reserved: list[Hold] = field(default_factory=list)
    """The places of pods that cannot be created until their forerunners have gone."""
    wants_time: bool = False
    """Whether something is awaited that no watch will report."""
    placing_seconds: float | None = None
    """How long the last pass took to place pods, if it tried to."""
    nodes: set[str] = field(default_factory=set)
    """Those that have its pods."""


class Pass:
    """One reconcile of one pipeline."""

    def __init__(
        self,
        api: Api,
        ledger: Ledger,
        settings: Settings,
        body: Json,
        memory: Memory,
        now: datetime,
        is_outdated: Callable[[], bool] = lambda: False,
    ) -> None:
        """Its searches raise SearchCancelledError once `is_outdated` returns True."""
        self._api, self._ledger = api, ledger
        self._settings = settings.under(ledger.books.admission_rules().get(body["metadata"]["namespace"]))
        self._is_outdated = is_outdated
        self._body, self._memory, self._now = body, memory, now
        self._before = PipelineStatus.model_validate(body.get("status", {}))
        self._children = Children(api, body, now)
        self._warnings: list[str] = []

    async def run(self, turn: Turn) -> None:
        course, memory = await self._observe(), self._memory
        if course.enforced_keys:
            await key_enforcement.enforce(self._api, self._children, course.enforced_keys)
        seen = await memory.gateways.added_to(self._children.seen, self._body)
        self._children.seen = seen
        memory.waiting, memory.reserved, memory.wants_time, memory.placing_seconds = None, [], False, None
        memory.nodes = {pod.node for pod in (*seen.pods, *seen.gateway_pods)}
        if course.known:
            report = await self._converge(course, turn)
        else:
            turn.leave()
            # With no spec to build a replacement from, nothing would ever open them.
            for budget in seen.of_kind("PodDisruptionBudget"):
                await self._api.delete(budget)
            report = status.of_adrift(course, seen)
        report = report._replace(findings=pending_keys.added(report.findings, course, seen))
        after = status.updated(self._before, report, self._body, self._now)
        await publishing.publish(self._children, self._body, self._before, after)

    async def _observe(self) -> Course:
        await self._children.observe(self._before.revision)
        try:
            last = checkpoints.read(self._body, self._children.seen)
        except checkpoints.UnreadableError as error:
            last, self._warnings = None, [str(error)]
        if last:
            # It is written before the status is.
            self._children.seen = dataclasses.replace(self._children.seen, served=last.revision)
        return courses.chart(self._body, last, self._settings, self._children.seen)

    async def _converge(self, course: Course, turn: Turn) -> status.Report:
        seen, memory, generation = self._children.seen, self._memory, self._body["metadata"]["generation"]
        standing = [] if courses.is_news(self._body, self._before) else self._before.refusals
        verdict = refusals.review(seen.replicas, standing, memory.stuck_since, self._now)
        room = await turn.room()
        paused = {key for key, setback in memory.setbacks.items() if setback.stands(self._now)}
        planner = Planner(course, self._settings, seen, self._now, verdict.by_place, paused=paused)
        failed = failures.Review(course.known, generation, seen, planner.hazards(room)).of(
            self._before.failures
        )
        refused = {each: f"the node {pod.node} refused it" for each, pod in verdict.refused.items()}
        started = time.perf_counter()
        planner = dataclasses.replace(planner, doomed=failed.doomed | refused)
        plan = await searching.in_thread(lambda: planner.plan(room), self._is_outdated)
        plan = trials.with_keys_released(plan)
        self._remember(plan, time.perf_counter() - started)
        turn.leave(room.taking(plan.step.holds) if plan.step.holds else room)
        for pod in verdict.refused.values():
            said = f"{pod.node} refused the pod {pod.name}: {troubles.quote(refusals.complaint(pod))}"
            await self._children.tell(Reason.NODE_REFUSED, said, warning=True)
        outcome, attempt = await self._act(plan, failed.troubles)
        # What nodes had against the pods of a change is not held against those that it is rolled back to.
        undone = outcome.rolled_back and course.on_trial
        avoided = [] if undone else [*verdict.refusals, *self._pause(plan)]
        memory.stuck_since = verdict.stuck_since
        memory.wants_time |= failed.waiting or bool(avoided or memory.setbacks or (attempt and attempt.since))
        findings, fields = status.of(plan, outcome)
        kept = {"refusals": avoided, "failures": failed.failures, "rollout": attempt}
        return status.Report(findings, fields | kept | {"warnings": [*self._warnings, *fields["warnings"]]})

    def _remember(self, plan: Plan, seconds: float) -> None:
        memory, seen, step = self._memory, self._children.seen, plan.step
        memory.placing_seconds = seconds if step.batches or step.unplaced else None
        memory.waiting = plan.planner if step.unplaced else None
        deferred = (hold for batch in step.booked if batch.deferred for hold in batch.holds)
        memory.reserved = [hold._replace(charge=None) for hold in deferred]
        memory.wants_time = any(map(observed.is_leaving, seen.of_kind("Deployment"))) or any(
            pod.status.get("phase") == "Pending" or plan.hazards.is_down(pod)
            for pod in (*seen.pods, *seen.gateway_pods)
        )

    async def _act(self, plan: Plan, past: list[Trouble]) -> tuple[Outcome, RolloutAttempt | None]:
        course, memory = plan.planner.course, self._memory
        evictions = Evictions(plan)
        acting = Acting(self._api, self._children, plan, evictions)
        making = creation.Creation(self._api, self._children, self._ledger, memory.setbacks, self._now)
        placed, gateway = await acting.run(making)
        memory.setbacks = making.setbacks
        memory.wants_time |= evictions.is_holding
        landed, attempt = trials.has_landed(plan, gateway), course.attempt
        if landed and not course.problems and not attempt.rolled_back:
            revision = plan.goal.revision
            recorded = course.vendors if revision.id == self._children.seen.served else {}
            in_use = vendors.in_use(self._children.seen, revision.id, recorded)
            landed = bool(await acting.ensure(checkpoints.build(revision, self._body["spec"], in_use)))
        if plan.step.unplaced:
            unplaced = await searching.in_thread(lambda: remarks.troubles(plan), self._is_outdated)
        else:
            unplaced = remarks.troubles(plan)
        obstacles = [*acting.troubles, *(each.trouble for each in making.setbacks.values()), *unplaced]
        ailments = [*diagnosis.ranked(self._children.seen, plan.goal.revision.id), *past]
        trying = course.on_trial and not landed and not course.suspended
        if trying:
            attempt = trials.advanced(plan, gateway, [*ailments, *obstacles])
        outcome = Outcome(placed, landed, obstacles, ailments, attempt.rolled_back)
        return outcome, attempt if trying or attempt.rolled_back else None

    def _pause(self, plan: Plan) -> list[NodeRejection]:
        seconds = plan.goal.revision.pipeline.spec.placement.provision_timeout_seconds
        (stage, node), until = provisioning.PAUSE, refusals.timestamp(self._now + timedelta(seconds=seconds))
        why = plan.step.gave_up
        return [NodeRejection(stage=stage, node=node, message=why, until=until)] if why else []
