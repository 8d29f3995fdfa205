"""From a spec and the pods that were found for it, to what each pod of the cell is told."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from omnistage_api import Json, catalogue
from omnistage_api.cells import assignments, deploy_file, overrides
from omnistage_api.cells.assignments import Pods, Seat
from omnistage_api.contract import cell_connectors
from omnistage_api.contract.cell_member import CONNECTOR, Member
from omnistage_api.resolution import cell_edges, cell_links, cell_splits, sizing, sources
from omnistage_api.resolved import ResolvedPipeline
from omnistage_api.v1alpha1.pipeline import Accelerator, PipelineSpec


def members(resolved: ResolvedPipeline, name: str, head: str, pods: Pods) -> list[Member]:
    spec = resolved.spec
    cell, known = assignments.of(spec, pods), sources.catalogued(spec)
    top, wired, sized = _top(spec, cell[0].entry), _links(spec, cell), _stages(cell)
    layout = [(stage.name, stage.topology.execution_type) for stage in sized]
    found = []
    for index, seat in enumerate(cell):
        stages = _seen_from(seat, sized)
        member = Member(
            cell=name,
            index=index,
            size=len(cell),
            head=head,
            after=seat.after,
            model=spec.model,
            model_revision=spec.model_revision,
            served_model_name=spec.served_model_name or spec.model,
            startup_seconds=spec.startup_timeout_seconds,
            platform=seat.entry.platform,
            devices=seat.devices,
            version=catalogue.for_spec(spec).version if known else None,
            layout=layout if known or spec.topology else None,
            stages=overrides.added(spec, stages, seat.stages, is_head=index == 0),
            deploy=deploy_file.deploy(top, stages, wired, seat),
        )
        found.append(member)
    return found


def changes(resolved: ResolvedPipeline, pods: Pods) -> list[str]:
    """Where the cell departs from what the deploy spec says, and why."""
    spec = resolved.spec
    cell = assignments.of(spec, pods)
    wired = _links(spec, cell)
    return [
        *_fallback(spec, cell[0].entry),
        *(link.change for link in wired if link.change),
        *_rdma(spec, cell, wired),
        *_overruled(spec, cell),
    ]


def _first_seats(cell: Sequence[Seat]) -> list[Seat]:
    """The first that runs each stage."""
    return [next(seat for seat in cell if stage.id in seat.stage_ids) for stage in cell[0].sized.stages]


def _stages(cell: Sequence[Seat]) -> list[sizing.Stage]:
    """Each sized by the entry that it runs on, with its replicas in the whole cell."""
    counts: Counter[int] = Counter()
    for seat in cell:
        counts.update({stage.stage_id: stage.replicas for stage in seat.stages})
    return [replace(seat.sized.stages[n], replicas=counts[n]) for n, seat in enumerate(_first_seats(cell))]


def _seen_from(seat: Seat, stages: Sequence[sizing.Stage]) -> list[sizing.Stage]:
    """Copies of a stage may be on different entries, each with sizes of its own."""
    own = seat.sized.stages
    return [replace(own[s.id], replicas=s.replicas) if s.id in seat.stage_ids else s for s in stages]


def _links(spec: PipelineSpec, cell: Sequence[Seat]) -> list[cell_links.Link]:
    """The entry of either end may choose an edge's connector. If both do, the sender's wins."""
    seen = [cell_edges.of(spec, seat.entry, seat.sized) for seat in _first_seats(cell)]
    edges = [max(seen[n][n], seen[n + 1][n], key=lambda edge: edge.chosen) for n in range(len(seen) - 1)]
    return cell_links.of(edges, [seat.stage_ids for seat in cell], cell_edges.has_rdma(spec))


def _top(spec: PipelineSpec, entry: Accelerator) -> Json:
    values = sources.deploy_values(spec, entry) | {"model_runner": sizing.on(spec, entry).model_runner}
    return values | {"pipeline": name} if (name := sources.pipeline_name(spec)) else values


def _fallback(spec: PipelineSpec, entry: Accelerator) -> Iterator[str]:
    if trouble := cell_splits.fallback(spec, entry):
        yield f"All stages run in one pod, since {trouble.reason}. To split them, {trouble.remedy}."


def _rdma(spec: PipelineSpec, cell: Sequence[Seat], wired: Sequence[cell_links.Link]) -> Iterator[str]:
    able = [link.edge for link in wired if link.connector not in (cell_connectors.SHARED_MEMORY, CONNECTOR)]
    if spec.rdma_resource and not able:
        yield "No edge uses rdmaResource; name a network connector in spec.deploy, or remove it."
    elif cell_edges.has_rdma(spec) and not spec.rdma_resource:
        ends = {stage.id for edge in able for stage in (edge.sender, edge.receiver)}
        for seat in cell:
            names = [stage.name for stage in seat.stages]
            if ends.intersection(seat.stage_ids) and not any(
                cell_edges.asks_for_rdma(spec, n) for n in names
            ):
                yield f"The pod of {names[0]} has no RDMA device; spec.rdmaResource gives every pod one."
                return


def _overruled(spec: PipelineSpec, cell: Sequence[Seat]) -> Iterator[str]:
    entries = {id(seat.entry): seat.entry for seat in cell}
    head, *others = (deploy_file.cell_wide(_top(spec, entry)) for entry in entries.values())
    for key in sorted({key for top in others for key in head | top if top.get(key) != head.get(key)}):
        yield f"Accelerator entries differ in {key}, so the whole cell takes the head's."
