"""From a spec and the pods that were found for it, to what each pod of the cell is told."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from omnistage_api import Json, catalogue, sizing, sources
from omnistage_api.cells import files, links, overrides, splits, traffic
from omnistage_api.cells.member import CONNECTOR, Member, MemberStage
from omnistage_api.cells.transports import SHARED_MEMORY
from omnistage_api.pipeline import Accelerator, PipelineSpec
from omnistage_api.resolve import Group

Pods = Sequence[tuple[Accelerator, Group]]
"""Ordered by their first stage, with a group's copies repeated. The first is the head."""


class _Seat(NamedTuple):
    """A member, before it is told anything."""

    entry: Accelerator
    devices: int
    stages: list[MemberStage]
    after: int | None = None


class _View(NamedTuple):
    """The whole cell as one pod sees it. Only its own stages differ from what the others see."""

    stages: list[sizing.Stage]
    links: list[links.Link]
    top: Json


def members(spec: PipelineSpec, name: str, head: str, pods: Pods) -> list[Member]:
    seats = _seats(spec, pods)
    cell = _view(spec, seats)
    known = sources.catalogued(spec)
    layout = [(stage.name, stage.topology.execution_type) for stage in cell.stages]
    found = []
    for index, seat in enumerate(seats):
        here = {stage.stage_id: stage for stage in seat.stages}
        # Copies of a stage may be on different entries, each with its own sizes.
        own = sizing.placed(spec, seat.entry).stages
        stages = [replace(own[s.id], replicas=s.replicas) if s.id in here else s for s in cell.stages]
        member = Member(
            cell=name,
            index=index,
            size=len(seats),
            head=head,
            after=seat.after,
            model=spec.model,
            model_revision=spec.model_revision,
            served_model_name=spec.served_model_name or spec.model,
            startup_seconds=spec.startup_timeout_seconds,
            platform=seat.entry.platform,
            devices=seat.devices,
            version=catalogue.get().version if known else None,
            layout=layout if known or spec.topology else None,
            stages=overrides.added(spec, stages, seat.stages, is_head=index == 0),
            deploy=files.deploy(files.settings(cell.top, stages), stages, cell.links, here, seat.devices),
        )
        found.append(member)
    return found


def changes(spec: PipelineSpec, pods: Pods) -> list[str]:
    """Where the cell departs from what the deploy spec says, and why."""
    seats = _seats(spec, pods)
    cell = _view(spec, seats)
    found = [link.change for link in cell.links if link.change]
    if trouble := splits.fallback(spec, seats[0].entry):
        found.insert(
            0, f"All stages run in one pod, since {trouble.reason}. To split them, {trouble.remedy}."
        )
    if spec.rdma_resource and all(link.connector in (SHARED_MEMORY, CONNECTOR) for link in cell.links):
        found.append("No edge uses rdmaResource; name a network connector in spec.deploy, or remove it.")
    return [*found, *_overruled(spec, seats, cell)]


def _seats(spec: PipelineSpec, pods: Pods) -> list[_Seat]:
    seats: list[_Seat] = []
    for entry, group in pods:
        stages = _stages(spec, entry, group, late=seats[0].stages[0].stage_id if seats else None)
        if spec.placement.layout != "SharedClaim":
            seats.append(_Seat(entry, group.devices, stages))
            continue
        places = {stage_id: len(seats) + at for at, stage_id in enumerate(group.stage_ids)}
        turns = [None, *(places[stage.stage_id] for stage in stages)]
        shared = {
            s.stage_id: _Seat(entry, group.devices, [s], after)
            for s, after in zip(stages, turns, strict=False)
        }
        seats += (shared[stage_id] for stage_id in group.stage_ids)
    return seats


def _stages(spec: PipelineSpec, entry: Accelerator, group: Group, late: int | None) -> list[MemberStage]:
    """In the order in which they load. One that waits for the head is last, as the head awaits the rest."""
    sized = sizing.placed(spec, entry).stages
    found = []
    for settings in group.unit.stages:
        stage = sized[settings.stage_id]
        whole = [] if settings.platform == "cpu" else list(range(group.devices))
        placed = MemberStage(
            stage_id=stage.id,
            name=stage.name,
            execution_type=stage.topology.execution_type,
            replicas=1 if group.replicas > 1 else stage.replicas,
            devices=settings.visible_devices or whole,
            env=stage.env,
            joins_late=stage.id == late,
        )
        found.append(placed)
    return sorted(found, key=lambda stage: stage.joins_late)


def _view(spec: PipelineSpec, seats: Sequence[_Seat]) -> _View:
    """A stage is sized by the entry of its first pod. The head's decides what the cell must agree on."""
    placed = [(stage, seat.entry) for seat in seats for stage in seat.stages]
    stages, edges = [], []
    for stage_id in range(len(sources.stages(spec))):
        copies = [(stage.replicas, entry) for stage, entry in placed if stage.stage_id == stage_id]
        entry = copies[0][1]
        sized = sizing.placed(spec, entry)
        stages.append(replace(sized.stages[stage_id], replicas=sum(count for count, _ in copies)))
        seen = traffic.of(spec, entry, sized)
        if stage_id and seen[stage_id - 1].chosen and not edges[-1].chosen:
            edges[-1] = seen[stage_id - 1]
        edges += seen[stage_id : stage_id + 1]
    shape = [[stage.stage_id for stage in seat.stages] for seat in seats]
    return _View(stages, links.of(edges, shape, traffic.has_rdma(spec)), _top(spec, seats[0].entry))


def _top(spec: PipelineSpec, entry: Accelerator) -> Json:
    sized, name = sizing.on(spec, entry), sources.pipeline_name(spec)
    resolved = {"async_chunk": sized.async_chunk, "model_runner": sized.model_runner}
    return sources.deploy_values(spec, entry) | resolved | ({"pipeline": name} if name else {})


def _overruled(spec: PipelineSpec, seats: Sequence[_Seat], cell: _View) -> Iterator[str]:
    others = [files.settings(_top(spec, seat.entry), ()) for seat in seats if seat.entry != seats[0].entry]
    keys = {key for top in others for key in top if top[key] != cell.top.get(key)}
    for key in sorted(keys.difference(sizing.PIPELINE_WIDE)):
        yield f"Accelerator entries differ in {key}, so the whole cell takes the head's."
