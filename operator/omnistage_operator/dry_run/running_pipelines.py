"""Rebuilds from a snapshot what the scheduler knows of the running pipelines."""

from datetime import datetime

from omnistage_api import Json
from omnistage_api.errors import ManifestError
from omnistage_api.v1alpha1.status import PipelineStatus
from omnistage_operator import kube, names
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.observed import ObservedState
from omnistage_operator.rollout import preparation
from omnistage_operator.scheduling import plans
from omnistage_operator.scheduling.running import RunningPipeline
from omnistage_operator.settings import Settings


def is_complete(applied: Json | None, children: list[Json]) -> bool:
    """Return whether a snapshot has the objects from which the operator reads a pipeline's desired state."""
    return applied is not None and {body["kind"] for body in children} >= {"OmniStage", "ConfigMap"}


def rebuild(
    applied: Json | None, children: list[Json], settings: Settings, inventory: Inventory, now: datetime
) -> RunningPipeline | None:
    """Return the pipeline as its next reconcile would report it, or None if that would fail.

    If the objects are not complete, its replicas can be preempted, but are not known to be movable.
    """
    try:
        if applied and is_complete(applied, children):
            return _as_reconciled(applied, children, settings, inventory, now)
        return plans.of_pods(ObservedState(children), inventory.priority_classes)
    except (AttributeError, LookupError, ManifestError, TypeError, ValueError):
        # Any tenant can label a pod as a stage pod, and that must not break the plans of others.
        return None


def _as_reconciled(
    applied: Json, children: list[Json], settings: Settings, inventory: Inventory, now: datetime
) -> RunningPipeline | None:
    status = PipelineStatus.model_validate(applied.get("status", {}))
    selection = preparation.select_specs(applied, ObservedState(children, status.revision), settings)
    if not selection.specs.buildable:
        return None
    prepared = preparation.prepare_planner(
        applied,
        status,
        selection.specs,
        settings,
        ObservedState(children, selection.served_revision),
        inventory,
        unschedulable_since={},
        paused_batches=frozenset(),
        now=now,
    )
    plan = prepared.planner.plan(inventory)
    # A dry run reads no Workloads, from which the planner would know that Kueue's replicas are never moved.
    unmovable = {replica.uid for replica in plan.observed.replicas if kube.label(applied, names.QUEUE)}
    return plans.running_pipeline(plan, status.preemption, unmovable)
