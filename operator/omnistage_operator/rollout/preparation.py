"""What comes before planning: the specs in force, and the replicas that have failed and must be deleted."""

import dataclasses
from collections.abc import Mapping, Set
from datetime import datetime
from typing import NamedTuple

from omnistage_api import Json
from omnistage_api.v1alpha1.status import PipelineStatus
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.health import cell_failures, node_rejections
from omnistage_operator.health.cell_failures import CellFailureReview
from omnistage_operator.health.node_rejections import RejectionReview
from omnistage_operator.observed import ObservedState
from omnistage_operator.rollout import effective_specs, last_known_good, preemption
from omnistage_operator.rollout.effective_specs import EffectiveSpecs
from omnistage_operator.rollout.planner import Planner
from omnistage_operator.settings import Settings


class SpecSelection(NamedTuple):
    """The specs in force for a pipeline, given the last known good spec that is stored with its children."""

    specs: EffectiveSpecs
    served_revision: str | None
    warnings: list[str]


class PreparedPlanner(NamedTuple):
    """A pipeline's planner, with the reviews that chose the nodes it avoids and the replicas it deletes."""

    planner: Planner
    node_rejections: RejectionReview
    cell_failures: CellFailureReview


def select_specs(pipeline: Json, observed: ObservedState, settings: Settings) -> SpecSelection:
    """Return the specs in force. A last known good spec that cannot be read is ignored, with a warning."""
    warnings = []
    try:
        last_good = last_known_good.read(pipeline, observed)
    except last_known_good.UnreadableError as error:
        last_good = None
        warnings.append(str(error))
    if last_good:
        # The last known good spec is written before the status, so its revision may be newer than the status
        # says.
        observed = dataclasses.replace(observed, served_revision=last_good.revision)
    specs = effective_specs.select_specs(pipeline, last_good, settings, observed)
    return SpecSelection(specs, observed.served_revision, warnings)


def prepare_planner(
    pipeline: Json,
    status: PipelineStatus,
    specs: EffectiveSpecs,
    settings: Settings,
    observed: ObservedState,
    inventory: Inventory,
    *,
    unschedulable_since: Mapping[str, datetime],
    paused_batches: Set[frozenset[str]],
    now: datetime,
) -> PreparedPlanner:
    """Return the planner for this reconcile. Of the inventory, it reads only the nodes."""
    # An edit or a restart may have fixed what the nodes rejected.
    earlier_rejections = [] if effective_specs.has_changed_since(pipeline, status) else status.refusals
    rejections = node_rejections.review(observed.replicas, earlier_rejections, unschedulable_since, now)
    specs = specs._replace(preemption=status.preemption)
    planner = Planner(specs, settings, observed, now, rejections.by_stage_and_node, paused=paused_batches)

    generation = pipeline["metadata"]["generation"]
    node_health = planner.node_health(inventory)
    reviewer = cell_failures.CellFailureReviewer(specs.buildable, generation, observed, node_health)
    failures = reviewer.review(status.failures)

    to_delete = preemption.replicas_to_delete(status.preemption, observed) | dict(failures.to_delete)
    for replica, pod in rejections.rejected.items():
        to_delete[replica] = f"the node {pod.node} rejected it"
    return PreparedPlanner(dataclasses.replace(planner, to_delete=to_delete), rejections, failures)
