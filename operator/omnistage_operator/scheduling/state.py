"""The scheduler's state: the nominations, and the running pipelines that could give up capacity for them."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, Self

from omnistage_operator.capacity import amounts
from omnistage_operator.capacity.inventory import Inventory
from omnistage_operator.capacity.usage import NamespacedName, Reservation
from omnistage_operator.observed import TERMINATION_MARGIN
from omnistage_operator.scheduling import running
from omnistage_operator.scheduling.nominations import Displacement, Nomination, Rank, freed_by
from omnistage_operator.scheduling.running import Location, RunningPipeline
from omnistage_operator.scheduling.victims import MOVE_INTERVAL
from omnistage_operator.settings import Defragmentation


class Applicant(NamedTuple):
    """The pipeline that a decision is for."""

    key: NamespacedName
    rank: Rank
    is_movable: bool = True
    is_victim: bool = False
    """Whether some of its replicas were preempted, and have not been placed again."""
    held: Sequence[Reservation] = ()
    """The capacity that it has been given, and that no pod uses. No other reservation takes that."""


class Order(NamedTuple):
    """A displacement that a victim must carry out."""

    displacement: Displacement
    beneficiary: NamespacedName


@dataclass
class SchedulingState:
    """What decisions know beside the inventory. A decision only reads it. Its caller records the result."""

    defragmentation: Defragmentation = field(default_factory=Defragmentation)
    nominations: dict[NamespacedName, Nomination] = field(default_factory=dict)
    pipelines: dict[NamespacedName, RunningPipeline] = field(default_factory=dict)
    move_times: dict[str, datetime] = field(default_factory=dict)
    """When each recent move began, by its successor's uid. An entry outlives the successor."""
    is_complete: bool = True
    """False until a new leader has seen every running pipeline. Until then, no nomination changes."""
    unsettled_nodes: frozenset[str] = frozenset()
    """The nodes on which another pipeline has capacity that no pod uses: its pod is about to be created, or
    has just gone. That capacity has no occupant to wait for or to displace, so a nomination there is kept."""

    def copy(self) -> Self:
        """Return a state that a search can read in another thread."""
        return dataclasses.replace(
            self,
            nominations=dict(self.nominations),
            pipelines=dict(self.pipelines),
            move_times=dict(self.move_times),
        )

    def set_pipeline(self, key: NamespacedName, pipeline: RunningPipeline, now: datetime) -> None:
        """Record a running pipeline, and the moves that created its replicas."""
        self.pipelines[key] = pipeline
        moves = self.move_times | {
            replica.uid: replica.moved_at for replica in pipeline.replicas if replica.moved_at
        }
        self.move_times = {uid: began for uid, began in moves.items() if now - began < MOVE_INTERVAL}

    def set_nomination(self, key: NamespacedName, nomination: Nomination | None) -> None:
        if nomination:
            self.nominations[key] = nomination
        else:
            self.nominations.pop(key, None)

    def record_backfill(self, devices_by_holder: Mapping[NamespacedName, int]) -> None:
        """Count the devices that a pipeline has taken from the reservations of others."""
        for holder, devices in devices_by_holder.items():
            if nomination := self.nominations.get(holder):
                left = max(nomination.backfill_devices - devices, 0)
                self.nominations[holder] = nomination._replace(backfill_devices=left)

    def orders_for(self, victim: NamespacedName) -> list[Order]:
        """Return the displacements that the pipeline must begin."""
        return [
            Order(displacement, holder)
            for holder, nomination in self.nominations.items()
            for displacement in nomination.due
            if displacement.pipeline == victim
            and not self.has_begun(displacement)
            and self.is_possible(displacement)
        ]

    def has_begun(self, displacement: Displacement) -> bool:
        """Return whether the victim has started a displacement. Nothing is known of one for a `Pod`."""
        pipeline = self.pipelines.get(displacement.pipeline) if displacement.pipeline else None
        if pipeline is None:
            return False
        replicas = map(pipeline.replica, displacement.replicas)
        return all(replica is None or replica.is_leaving for replica in replicas)

    def is_possible(self, displacement: Displacement) -> bool:
        """Return whether the victim can still carry out its displacement."""
        if displacement.pipeline is None or self.has_begun(displacement):
            return True
        pipeline = self.pipelines.get(displacement.pipeline)
        if pipeline is None or pipeline.priority > displacement.priority:
            return False
        replica = pipeline.replica(displacement.replicas[0])
        return displacement.kind != "Move" or bool(replica and replica.successor_units)

    def moves_left(self, now: datetime) -> int:
        """Return how many more moves the hourly limit allows."""
        begun = sum(now - began < MOVE_INTERVAL for began in self.move_times.values())
        planned = sum(1 for _ in self._moves_to_begin(self.nominations.values()))
        return self.defragmentation.max_moves_per_hour - begun - planned

    def leaving(
        self, inventory: Inventory, nominations: Iterable[Nomination], now: datetime
    ) -> dict[Location, Reservation]:
        """Return what will be free soon: of terminating pods, and of these nominations' victims."""
        locations = [
            (occupant.reservation.node, object_id) for object_id, occupant in inventory.terminating.items()
        ]
        for pipeline in self.pipelines.values():
            for replica in pipeline.replicas:
                if replica.is_leaving:
                    locations += replica.locations
        for nomination in nominations:
            locations += freed_by(nomination.displacements)
        return {
            location: occupant.reservation
            for location, occupant in running.occupants_at(locations, inventory).items()
            # A pod on a lost node stays terminating for ever.
            if not occupant.gone_by or now - occupant.gone_by < TERMINATION_MARGIN
        }

    def reserved(
        self, nominations: Sequence[Nomination], mover: NamespacedName | None = None
    ) -> list[Reservation]:
        """Return all that the nominations reserve, with the destinations of all moves but the `mover`'s."""
        reserved = [reservation for nomination in nominations for reservation in nomination.reservations]
        for move in self._moves_to_begin(nominations):
            if move.pipeline != mover:
                reserved += move.destination
        return reserved

    def available(
        self,
        inventory: Inventory,
        nominations: Sequence[Nomination],
        key: NamespacedName,
        keeps_own_places: bool = False,
    ) -> Inventory:
        """Return the capacity in which a pipeline may be placed beside these nominations.

        A nomination that is not firm takes only capacity that is free. So a pipeline that runs on its nodes
        can still replace its own pods there. With `keeps_own_places`, the same holds for a firm one. No
        nomination takes the destination of the pipeline's own move.
        """
        own_moves = (move for move in self._moves_to_begin(nominations) if move.pipeline == key)
        destinations = [reservation for move in own_moves for reservation in move.destination]
        destination_nodes = {reservation.node for reservation in destinations}
        firm = self.reserved([one for one in nominations if one.is_firm], mover=key)
        in_full = [] if keeps_own_places else [one for one in firm if one.node not in destination_nodes]
        if_free = [one for one in firm if one not in in_full]
        if_free += self.reserved([one for one in nominations if not one.is_firm])

        inventory = inventory.minus([*destinations, *in_full])
        for reservation in if_free:
            free = inventory.free.get(reservation.node, {})
            inventory = inventory.minus(
                [Reservation(reservation.node, amounts.at_most(reservation.amounts, free))]
            )
        return inventory.plus(destinations)

    def _moves_to_begin(self, nominations: Iterable[Nomination]) -> Iterator[Displacement]:
        for nomination in nominations:
            for displacement in nomination.displacements:
                if displacement.kind == "Move" and not self.has_begun(displacement):
                    yield displacement
