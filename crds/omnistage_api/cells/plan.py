"""Returns the settings of each member of a cell, given the pipeline and the accelerators that were chosen."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from omnistage_api import Json
from omnistage_api.cells import assignments, deploy_file, overrides
from omnistage_api.cells.assignments import MemberAssignment, PlacedGroups
from omnistage_api.contract import cell_connectors
from omnistage_api.contract.cell_member import CONNECTOR, Member
from omnistage_api.resolution import cell_edges, cell_links
from omnistage_api.resolution.cell_links import CellLink
from omnistage_api.resolution.sizing import SizedStage
from omnistage_api.resolved import ResolvedPipeline
from omnistage_api.v1alpha1.pipeline import Accelerator, PipelineSpec

_Cell = Sequence[MemberAssignment]


def members(resolved: ResolvedPipeline, name: str, head: str, groups: PlacedGroups) -> list[Member]:
    """Return the settings of each member of the cell `name`, whose head has the host name `head`."""
    spec = resolved.spec
    sources = resolved.sources
    cell = assignments.assign(resolved, groups)
    values = _deploy_values(resolved, cell[0].entry)
    links = _links(resolved, cell)
    cell_stages = _cell_stages(cell)
    layout = [(stage.name, stage.topology.execution_type) for stage in cell_stages]
    result = []
    for index, assignment in enumerate(cell):
        stages = _stages_for_member(assignment, cell_stages)
        member = Member(
            cell=name,
            index=index,
            size=len(cell),
            head=head,
            after=assignment.after,
            model=spec.model,
            model_revision=spec.model_revision,
            served_model_name=spec.served_model_name or spec.model,
            startup_seconds=spec.startup_timeout_seconds,
            platform=assignment.entry.platform,
            devices=assignment.devices,
            version=sources.catalogue.version if sources.catalogue_pipeline else None,
            layout=layout if sources.catalogue_pipeline or spec.topology else None,
            stages=overrides.with_overrides(sources, stages, assignment.stages, is_head=index == 0),
            deploy=deploy_file.build(values, stages, links, assignment),
        )
        result.append(member)
    return result


def changes(resolved: ResolvedPipeline, groups: PlacedGroups) -> list[str]:
    """Return sentences on where the cell's settings differ from the deploy spec, and why."""
    cell = assignments.assign(resolved, groups)
    links = _links(resolved, cell)
    return [
        *_fallback_note(resolved, cell[0].entry),
        *(link.change for link in links if link.change),
        *_rdma_notes(resolved.spec, cell, links),
        *_conflicting_entry_notes(resolved, cell),
    ]


def _first_member_by_stage(cell: _Cell) -> list[MemberAssignment]:
    stages = cell[0].sized.stages
    return [next(member for member in cell if stage.id in member.stage_ids) for stage in stages]


def _cell_stages(cell: _Cell) -> list[SizedStage]:
    """Return each stage with its total number of replicas in the cell.

    The other values come from the accelerator entry of the first member that runs the stage.
    """
    replicas: Counter[int] = Counter()
    for member in cell:
        replicas.update({stage.stage_id: stage.replicas for stage in member.stages})
    return [
        replace(member.sized.stages[stage_id], replicas=replicas[stage_id])
        for stage_id, member in enumerate(_first_member_by_stage(cell))
    ]


def _stages_for_member(member: MemberAssignment, cell_stages: Sequence[SizedStage]) -> list[SizedStage]:
    """Return the cell's stages, where those that the member runs have the values of the member's entry.

    The replicas of a stage may be on different entries, each with its own values.
    """
    stages = list(cell_stages)
    for stage_id in member.stage_ids:
        stages[stage_id] = replace(member.sized.stages[stage_id], replicas=cell_stages[stage_id].replicas)
    return stages


def _links(resolved: ResolvedPipeline, cell: _Cell) -> list[CellLink]:
    """Return the cell's edges, each with the connector that it will use.

    The accelerator entry at either end of an edge may choose a connector. If both do, the sender's is used.
    """
    edges_by_stage = [
        cell_edges.find(resolved.sources, member.entry, member.sized)
        for member in _first_member_by_stage(cell)
    ]
    edges = []
    for index, (at_sender, at_receiver) in enumerate(itertools.pairwise(edges_by_stage)):
        only_receiver_chose = at_receiver[index].is_user_choice and not at_sender[index].is_user_choice
        edges.append(at_receiver[index] if only_receiver_chose else at_sender[index])
    pods = [member.stage_ids for member in cell]
    return cell_links.choose(edges, pods, cell_edges.has_rdma(resolved.spec))


def _deploy_values(resolved: ResolvedPipeline, entry: Accelerator) -> Json:
    """Return the merged deploy file on an entry, with its model runner and its pipeline written out."""
    model_runner = resolved.sizing(entry.platform, entry).model_runner
    values = resolved.deploy_values(entry) | {"model_runner": model_runner}
    if resolved.sources.pipeline_name:
        values["pipeline"] = resolved.sources.pipeline_name
    return values


def _fallback_note(resolved: ResolvedPipeline, entry: Accelerator) -> Iterator[str]:
    if cause := resolved.cell_layout(entry).fallback_cause:
        yield f"All stages run in one pod, since {cause.reason}. To split them, {cause.remedy}."


def _rdma_notes(spec: PipelineSpec, cell: _Cell, links: Sequence[CellLink]) -> Iterator[str]:
    without_rdma = (cell_connectors.SHARED_MEMORY, CONNECTOR)
    rdma_edges = [link.edge for link in links if link.connector not in without_rdma]
    if spec.rdma_resource and not rdma_edges:
        yield "No edge uses rdmaResource; name a network connector in spec.deploy, or remove it."
    elif cell_edges.has_rdma(spec) and not spec.rdma_resource:
        rdma_stage_ids = {stage.id for edge in rdma_edges for stage in (edge.sender, edge.receiver)}
        for member in cell:
            names = [stage.name for stage in member.stages]
            has_device = any(cell_edges.requests_rdma(spec, name) for name in names)
            if rdma_stage_ids.intersection(member.stage_ids) and not has_device:
                yield f"The pod of {names[0]} has no RDMA device; spec.rdmaResource gives every pod one."
                return


def _conflicting_entry_notes(resolved: ResolvedPipeline, cell: _Cell) -> Iterator[str]:
    head, *workers = (deploy_file.cell_wide_keys(_deploy_values(resolved, member.entry)) for member in cell)
    differing = {key for worker in workers for key in head | worker if worker.get(key) != head.get(key)}
    for key in sorted(differing):
        yield f"Accelerator entries differ in {key}, so the whole cell uses the head's value."
