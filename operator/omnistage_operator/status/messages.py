"""What to tell the user about a plan: why replicas do not fit, warnings, and changes to the deploy spec."""

from collections.abc import Iterator

from omnistage_api.v1alpha1.status import Reason
from omnistage_operator.desired.roles import CurrentPart
from omnistage_operator.health import node_rejections
from omnistage_operator.issues import Issue
from omnistage_operator.manifests import gateway, network
from omnistage_operator.podspec import runtimes
from omnistage_operator.rollout import provisioning
from omnistage_operator.rollout.actions import Actions
from omnistage_operator.rollout.planner import Plan
from omnistage_operator.status import plan_warnings, vendor_hints


def placement_issues(plan: Plan) -> list[Issue]:
    """Return why some of the plan's pods have no usable node.

    If `plan.actions.unplaced` is not empty, this runs placement searches, and may be slow.
    """
    actions = plan.actions
    blocked = [actions.blocked] if actions.blocked and not actions.has_unpinned_pods else []
    issues = [*blocked, *_lost_nodes(plan), *_no_capacity(plan), *actions.issues, *_gateway_rejections(plan)]
    return list(dict.fromkeys(issues))


def warnings(plan: Plan) -> list[str]:
    """Return the sentences for `status.warnings`."""
    revision = plan.desired.revision
    parts = [part for replica_parts in _current_replicas(plan) for part in replica_parts]
    return [
        *plan_warnings.for_revision(revision, parts, plan.inventory),
        *network.warnings(revision, plan.observed),
        *(problem.sentence() for problem in plan.specs.tolerated),
    ]


def wiring_changes(plan: Plan) -> list[str]:
    """Return the sentences for `status.wiring`: what was changed in the deploy spec to suit the placement."""
    resolved = plan.desired.revision.resolved
    runtime = runtimes.for_pipeline(resolved)
    # Replicas with the same options have the same changes.
    distinct_options = dict.fromkeys(
        tuple(part.option for part in parts) for parts in _current_replicas(plan)
    )
    changes = []
    for options in distinct_options:
        changes += runtime.deploy_changes(resolved, [(option.entry, option.group) for option in options])
    return list(dict.fromkeys(changes))


def _current_replicas(plan: Plan) -> list[list[CurrentPart]]:
    """Return the parts of each existing or planned replica that runs the desired spec."""
    current = []
    for replica in (*plan.observed.replicas, *plan.actions.planned_replicas):
        for role in plan.desired.roles:
            if replica.live and plan.desired.is_current(replica, role):
                current.append(role.current_parts(replica))
    return current


def _no_capacity(plan: Plan) -> list[Issue]:
    """Return why replicas do not fit, with the preemptions that led to it and with what may help."""
    actions = plan.actions
    issues = [*_explain(actions), *_explain_other_layouts(plan)]
    if not issues:
        return []
    if not actions.placed and not actions.blocked:
        last = issues[-1]
        issues[-1] = Issue(last.reason, " ".join([last.message, *vendor_hints.for_plan(plan)]))
    if actions.has_unpinned_pods:
        issues = [Issue(Reason.PROVISIONING, f"{text} Its pod waits for a new node.") for _, text in issues]
    timeout_message = plan.planner.rejections.get(provisioning.BACKOFF_KEY)
    if timeout_message:
        issues.append(Issue(Reason.NO_ROOM, f"{timeout_message} New nodes will be requested again later."))
    return [*_preemptions(plan), *issues]


def _explain(actions: Actions) -> list[Issue]:
    return [issue for explain in actions.unplaced for issue in explain()]


def _explain_other_layouts(plan: Plan) -> Iterator[Issue]:
    """Yield why the other layouts do not fit, except those for platforms that the cluster lacks."""
    in_cluster = vendor_hints.platforms_in(plan.inventory)
    for desired, actions in zip(plan.specs.desired_states[1:], plan.alternatives, strict=False):
        if any(option.entry.platform in in_cluster for unit in desired.units for option in unit.options):
            yield from _explain(actions)


def _preemptions(plan: Plan) -> Iterator[Issue]:
    if plan.specs.preemption:
        yield Issue(Reason.PREEMPTED, plan.specs.preemption.message)
    for (stage, node), message in plan.planner.rejections.items():
        if node_rejections.is_preemption(message):
            cause = f"The scheduler preempted the pod of {stage} on {node}, for one of a higher priority."
            yield Issue(Reason.PREEMPTED, f"{cause} To prevent that, raise spec.priorityClassName.")


def _lost_nodes(plan: Plan) -> Iterator[Issue]:
    node_health = plan.node_health
    for replica in plan.observed.replicas:
        if not replica.live or replica in plan.actions.delete:
            continue
        first_pods = (part.pods[0] for part in replica.parts)
        for pod in filter(node_health.is_down, first_pods):
            is_lost = node_health.is_lost(pod)
            when = "as soon as there is capacity" if is_lost else "after placement.lostNodeSeconds"
            yield Issue(
                Reason.NODE_LOST,
                f"The node {pod.node} of the pod {pod.name} is not ready. "
                f"Its stages are placed again {when}.",
            )


def _gateway_rejections(plan: Plan) -> list[Issue]:
    """Return why the namespace's rules admit no gateway pod, unless the revision has an active one."""
    revision = plan.desired.revision
    if plan.observed.has_active_gateway(revision.id):
        return []
    return [Issue(Reason.CREATE_REFUSED, sentence) for sentence in gateway.pod_template(revision).rejections]
