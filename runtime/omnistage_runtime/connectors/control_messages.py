"""The messages that the two ends of a link exchange about the link itself. Requests never see them.

A parcel is the tensors of one large chunk. It travels ahead of the chunk's header, which then names it.
"""

from typing import Annotated, TypeAlias

import msgspec

Count: TypeAlias = Annotated[int, msgspec.Meta(ge=0)]


class ControlMessage(msgspec.Struct, tag=True, array_like=True, frozen=True):
    pass


class Heartbeat(ControlMessage, tag="Beat", frozen=True):
    """The sender's process is running."""


class PayloadStart(ControlMessage, tag="Open", frozen=True):
    parcel: int
    size: Count


class PayloadAbort(ControlMessage, tag="Drop", frozen=True):
    """The rest of the parcel will not come."""

    parcel: int


class PayloadPiece(ControlMessage, tag="Piece", frozen=True):
    """The parcel's next bytes follow on the socket."""

    parcel: int
    length: Count


class LendSegment(ControlMessage, tag="Lend", frozen=True):
    """The whole parcel is in a shared segment. On its first loan, its file descriptor comes along."""

    parcel: int
    size: Count
    segment: int


class ReturnSegment(ControlMessage, tag="Return", frozen=True):
    segment: int


class RetireSegment(ControlMessage, tag="Retire", frozen=True):
    """The segment will not be lent again."""

    segment: int


class StagingInfo(ControlMessage, tag="Introduce", frozen=True):
    """Where the sender's slots are, and what a transfer library needs in order to read them."""

    address: Count
    card: bytes


class SlotFilled(ControlMessage, tag="Staged", frozen=True):
    """The parcel's next bytes wait in a slot."""

    parcel: int
    length: Count
    slot: Count


class SlotCleared(ControlMessage, tag="Cleared", frozen=True):
    slot: int


AnyControlMessage: TypeAlias = (
    Heartbeat
    | PayloadStart
    | PayloadAbort
    | PayloadPiece
    | LendSegment
    | ReturnSegment
    | RetireSegment
    | StagingInfo
    | SlotFilled
    | SlotCleared
)
